// Binds the batch codec. protos/simyard/v1/env.proto defines the wire format.
#include <tuple>

#include "bindings/arrays.hpp"
#include "bindings/bindings.hpp"
#include "codec/encoding.hpp"
#include "core/errors.hpp"

namespace simyard {
namespace {

// Each tuple holds a field's name, dtype, row shape and encoding.
using FieldDescriptions = std::vector<std::tuple<std::string, py::dtype, std::vector<int>, int>>;

std::vector<WireField> to_wire_fields(const FieldDescriptions& descriptions) {
  std::vector<WireField> fields;
  for (const auto& [name, dtype, shape, encoding] : descriptions) {
    fields.push_back({{name, from_dtype(dtype), shape}, static_cast<Encoding>(encoding)});
  }
  return fields;
}

ArraySet make_array_set(const FieldDescriptions& descriptions) {
  std::vector<Field> fields;
  for (const WireField& wire_field : to_wire_fields(descriptions))
    fields.push_back(wire_field.field);
  return ArraySet(fields);
}

class Codec : public BatchCodec {
 public:
  Codec(const FieldDescriptions& step, const FieldDescriptions& final_step, std::size_t envs)
      : BatchCodec(to_wire_fields(step), to_wire_fields(final_step), envs),
        step_(make_array_set(step)),
        final_step_(make_array_set(final_step)) {
    for (const Field& field : get_sources()) sources_.emplace_back(field);
  }

  py::bytes encode_arrays(const py::list& arrays, std::size_t ended_count) const {
    std::vector<std::byte*> memory;
    for (std::size_t field = 0; field < sources_.size(); ++field) {
      const py::array array = sources_[field].check_array(
          arrays[field], get_row_count(field, ended_count), /*writable=*/false);
      memory.push_back(static_cast<std::byte*>(const_cast<void*>(array.data())));
    }
    const Arrays all(memory);
    return make_filled_bytes(get_max_bytes(ended_count), [&](std::byte* wire) {
      return encode(all.first(get_step_field_count()), all.subspan(get_step_field_count()),
                    ended_count, wire);
    });
  }

  py::list decode_arrays(const py::buffer& wire, std::size_t ended_count, py::handle out) {
    const py::buffer_info bytes = wire.request();
    if (bytes.ndim != 1 || bytes.itemsize != 1 || bytes.strides[0] != 1) {
      throw_error<UsageError>("batch data must be a contiguous, one-dimensional buffer of bytes");
    }
    const std::string_view data(static_cast<const char*>(bytes.ptr), bytes.size);
    check_size(data, ended_count);
    py::list arrays;
    const auto& step = step_.provide_arrays(get_env_count(), out, arrays);
    decode(data, ended_count, step, final_step_.provide_arrays(ended_count, py::none(), arrays));
    return arrays;
  }

  void check_buffers(py::handle out) {
    py::list unused;
    step_.provide_arrays(get_env_count(), out, unused);
  }

 private:
  ArraySet step_, final_step_;
  std::vector<ArrayAllocator> sources_;
};

}  // namespace

void bind_codec(py::module_& module) {
  py::class_<BatchCodec>(module, "BatchCodec").def("get_max_bytes", &BatchCodec::get_max_bytes);
  py::class_<Codec, BatchCodec>(module, "Codec")
      .def(py::init<const FieldDescriptions&, const FieldDescriptions&, std::size_t>())
      .def("encode", &Codec::encode_arrays)
      .def("decode", &Codec::decode_arrays)
      .def("check_buffers", &Codec::check_buffers);
}

}  // namespace simyard
