#include "bindings/arrays.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "core/errors.hpp"

namespace simyard {

constexpr std::size_t kMinPooledBytes = 64 * 1024;
constexpr std::size_t kMaxPooledBlocks = 2;
constexpr std::align_val_t kCacheLine{64};

struct AlignedDeleter {
  void operator()(void* memory) const { operator delete(memory, kCacheLine); }
};

struct Block {
  std::unique_ptr<void, AlignedDeleter> memory;
  std::size_t bytes;
};

// Accessed only while the GIL is held.
struct ArrayAllocator::BufferPool {
  std::vector<Block> blocks;
};

py::dtype to_dtype(Type type) {
  switch (type) {
    case Type::kBool: return py::dtype::of<bool>();
    case Type::kUint8: return py::dtype::of<std::uint8_t>();
    case Type::kInt32: return py::dtype::of<std::int32_t>();
    case Type::kInt64: return py::dtype::of<std::int64_t>();
    case Type::kFloat32: return py::dtype::of<float>();
    case Type::kFloat64: break;
  }
  return py::dtype::of<double>();
}

Type from_dtype(const py::dtype& dtype) {
  for (const Type type :
       {Type::kBool, Type::kUint8, Type::kInt32, Type::kInt64, Type::kFloat32, Type::kFloat64}) {
    if (to_dtype(type).equal(dtype)) return type;
  }
  throw_error<UsageError>("a field cannot have the type ", py::str(dtype).cast<std::string>());
}

void advise_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t kHugePage = 2 << 20;
  if (bytes >= 2 * kHugePage && std::align(kHugePage, kHugePage, memory, bytes)) {
    madvise(memory, bytes - bytes % kHugePage, MADV_HUGEPAGE);
  }
#endif
}

ArrayAllocator::ArrayAllocator(Field field)
    : field_(std::move(field)),
      name_(field_.name),
      dtype_(to_dtype(field_.type)),
      shape_{0},
      row_bytes_(field_.get_row_bytes()),
      buffer_pool_(std::make_shared<BufferPool>()) {
  shape_.insert(shape_.end(), field_.shape.begin(), field_.shape.end());
}

py::array ArrayAllocator::allocate(std::size_t rows) {
  if (rows == 0 && empty_) return py::reinterpret_borrow<py::array>(empty_);
  shape_[0] = static_cast<Py_intptr_t>(rows);
  const std::size_t bytes = rows * row_bytes_;
  if (bytes < kMinPooledBytes) {
    // py::array's constructor would allocate two vectors first, which doubles a small step's cost.
    const auto& numpy = py::detail::npy_api::get();
    PyObject* array = numpy.PyArray_NewFromDescr_(numpy.PyArray_Type_, dtype_.inc_ref().ptr(),
                                                  static_cast<int>(shape_.size()), shape_.data(),
                                                  nullptr, nullptr, 0, nullptr);
    if (array == nullptr) throw py::error_already_set();
    if (rows == 0) empty_ = py::reinterpret_borrow<py::object>(array);
    return py::reinterpret_steal<py::array>(array);
  }

  struct PooledBuffer {
    Block block;
    std::weak_ptr<BufferPool> pool;
  };
  auto buffer = std::make_unique<PooledBuffer>(PooledBuffer{{}, buffer_pool_});
  std::erase_if(buffer_pool_->blocks, [&](const Block& block) { return block.bytes != bytes; });
  if (buffer_pool_->blocks.empty()) {
    buffer->block = {std::unique_ptr<void, AlignedDeleter>(operator new(bytes, kCacheLine)), bytes};
    advise_huge_pages(buffer->block.memory.get(), bytes);
  } else {
    buffer->block = std::move(buffer_pool_->blocks.back());
    buffer_pool_->blocks.pop_back();
  }
  void* memory = buffer->block.memory.get();
  const py::capsule owner(buffer.release(), [](void* pointer) {
    const std::unique_ptr<PooledBuffer> returned(static_cast<PooledBuffer*>(pointer));
    const auto pool = returned->pool.lock();
    if (pool && pool->blocks.size() < kMaxPooledBlocks) {
      pool->blocks.push_back(std::move(returned->block));
    }
  });
  return py::array(dtype_, shape_, memory, owner);
}

py::array ArrayAllocator::check_array(py::handle provided, std::size_t rows, bool writable) const {
  if (py::isinstance<py::array>(provided)) {
    auto array = py::reinterpret_borrow<py::array>(provided);
    constexpr int kRequiredFlags =
        int{py::array::c_style} | py::detail::npy_api::NPY_ARRAY_ALIGNED_;
    if ((array.flags() & kRequiredFlags) == kRequiredFlags && (array.writeable() || !writable) &&
        array.dtype().equal(dtype_) && array.ndim() == std::ssize(shape_) &&
        array.shape(0) == static_cast<py::ssize_t>(rows) &&
        std::equal(shape_.begin() + 1, shape_.end(), array.shape() + 1)) {
      return array;
    }
  }
  std::string shape = std::to_string(rows);
  for (const int extent : field_.shape) shape += ", " + std::to_string(extent);
  throw_error<UsageError>("the buffer for '", field_.name, "' must be a writable, C-ordered ",
                          py::str(dtype_).cast<std::string>(), " array of shape [", shape, "]");
}

ArraySet::ArraySet(const std::vector<Field>& fields)
    : allocators_(fields.begin(), fields.end()), memory_(fields.size()) {}

void ArraySet::check_names(py::handle out) const {
  if (!PyDict_Check(out.ptr()))
    throw_error<UsageError>("out must be a dict of arrays by field name");
  for (const auto& entry : py::reinterpret_borrow<py::dict>(out)) {
    const auto matches_name = [&](const ArrayAllocator& allocator) {
      return allocator.name_.equal(entry.first);
    };
    if (std::ranges::any_of(allocators_, matches_name)) continue;
    std::string field_names;
    for (const ArrayAllocator& allocator : allocators_) field_names += " " + allocator.field_.name;
    throw_error<UsageError>("out names ", py::repr(entry.first).cast<std::string>(),
                            ", but the fields are:", field_names);
  }
}

const std::vector<std::byte*>& ArraySet::provide_arrays(std::size_t rows, py::handle out,
                                                        py::list& arrays) {
  if (!out.is_none()) check_names(out);
  for (std::size_t field = 0; field < allocators_.size(); ++field) {
    ArrayAllocator& allocator = allocators_[field];
    PyObject* provided = out.is_none() ? nullptr : PyDict_GetItem(out.ptr(), allocator.name_.ptr());
    py::array array = provided ? allocator.check_array(provided, rows, /*writable=*/true)
                               : allocator.allocate(rows);
    memory_[field] = static_cast<std::byte*>(array.mutable_data());
    arrays.append(std::move(array));
  }
  return memory_;
}

}  // namespace simyard
