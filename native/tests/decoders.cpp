#include "tests/decoders.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <numeric>

#include "codec/wire_steps.hpp"
#include "core/random.hpp"
#include "core/simd_dispatch.hpp"
#include "core/snapshot.hpp"
#include "tests/storage.hpp"

namespace simyard {
namespace {

constexpr std::size_t kMaxBatchBytes = 1 << 20;

// A buffer of exact size, so that AddressSanitizer detects a read past its end.
struct Message {
  explicit Message(std::string_view source) : bytes(source.begin(), source.end()) {}
  operator std::string_view() const { return {bytes.data(), bytes.size()}; }

  std::vector<char> bytes;
};

template <class T, std::size_t kCount>
T pick_random(const T (&choices)[kCount], Random& random) {
  return choices[random.uniform_int(kCount)];
}

Message corrupt_bytes(std::string bytes, Random& random) {
  for (int changes = 1 + random.uniform_int(3); changes > 0 && !bytes.empty(); --changes) {
    // Headers are at the front, so half the changes go there.
    const std::size_t max_offset =
        random.uniform_int(2) ? bytes.size() : std::min<std::size_t>(bytes.size(), 16);
    const std::size_t index = random.uniform_int(max_offset), span = 1 + random.uniform_int(16);
    switch (random.uniform_int(7)) {
      case 0: bytes.resize(index); break;
      case 1: bytes.erase(index, span); break;
      case 2: bytes.insert(index, bytes.substr(random.uniform_int(bytes.size()), span)); break;
      case 3: std::fill_n(&bytes[index], std::min(span, bytes.size() - index), '\xff'); break;
      case 4: bytes[index] = static_cast<char>(random.uniform_int(4)); break;
      default: bytes[index] ^= static_cast<char>(1 << random.uniform_int(8));
    }
  }
  return Message(bytes);
}

WireField make_random_field(Random& random) {
  constexpr int kExtremeExtents[] = {0, -1, 16, 1 << 16, 1 << 30, std::numeric_limits<int>::max()};
  constexpr std::pair<Type, Encoding> kValidPairs[] = {{Type::kFloat64, Encoding::kPlain},
                                                       {Type::kBool, Encoding::kBits},
                                                       {Type::kUint8, Encoding::kNibbles},
                                                       {Type::kUint8, Encoding::kPlanes},
                                                       {Type::kFloat32, Encoding::kSparse}};
  auto [type, encoding] = pick_random(kValidPairs, random);
  if (random.uniform_int(20) == 0) type = static_cast<Type>(random.uniform_int(6));
  if (random.uniform_int(20) == 0) encoding = static_cast<Encoding>(random.uniform_int(8));
  std::vector<int> shape(random.uniform_int(5));
  for (int& extent : shape)
    extent =
        random.uniform_int(30) ? 1 + random.uniform_int(9) : pick_random(kExtremeExtents, random);
  return {{"x", type, shape}, encoding};
}

// The input buffers of `encode`, filled with random valid values, and the output buffers of
// `decode`.
struct FieldBuffers {
  FieldBuffers(const std::vector<WireField>& fields, std::size_t rows, Random& random) {
    for (const WireField& wire_field : fields) {
      const Field source = FieldCodec(wire_field).get_source();
      auto& values = sources.arrays.emplace_back(rows * source.get_row_bytes());
      if (wire_field.encoding == Encoding::kSparse) {
        for (std::size_t index = 0; index < values.size(); index += sizeof(float)) {
          const float value = pick_random({0.0f, 0.0f, 1.0f, -0.0f, 0.25f}, random);
          std::memcpy(&values[index], &value, sizeof value);
        }
      } else {
        const int bound = wire_field.encoding == Encoding::kBits ? 2 : 16;
        for (std::byte& value : values) value = static_cast<std::byte>(random.uniform_int(bound));
      }
      sources.memory.push_back(values.data());
      decoded.memory.push_back(
          decoded.arrays.emplace_back(rows * wire_field.field.get_row_bytes()).data());
      keeps_shape.push_back(wire_field.encoding != Encoding::kPlanes);
    }
  }

  bool matches_source() const {
    for (std::size_t index = 0; index < keeps_shape.size(); ++index) {
      if (keeps_shape[index] && sources.arrays[index] != decoded.arrays[index]) return false;
    }
    return true;
  }

  Storage sources{{}, 0, {}}, decoded{{}, 0, {}};
  std::vector<bool> keeps_shape;
};

void fuzz_one_batch(Random& random) {
  const std::vector<WireField> step{make_random_field(random), make_random_field(random)},
      final_step{make_random_field(random)};
  const std::size_t envs = 1 + random.uniform_int(20), ended_count = random.uniform_int(envs + 1);
  const BatchCodec codec(step, final_step, envs);
  if (codec.get_max_bytes(envs) > kMaxBatchBytes) return codec.check_size("short", envs);

  FieldBuffers step_buffers(step, envs, random), final_buffers(final_step, ended_count, random);
  std::vector<std::byte> buffer(codec.get_max_bytes(ended_count));
  const std::size_t size = codec.encode(step_buffers.sources.memory, final_buffers.sources.memory,
                                        ended_count, buffer.data());
  const std::string wire(reinterpret_cast<const char*>(buffer.data()), size);
  const auto decode = [&](std::string_view data) {
    set_simd_level(get_simd_levels()[random.uniform_int(get_simd_levels().size())]);
    codec.check_size(data, ended_count);
    codec.decode(data, ended_count, step_buffers.decoded.memory, final_buffers.decoded.memory);
  };
  try {
    decode(Message(wire));
  } catch (const ServiceError&) {
    expect(false, "a valid batch is accepted");
  }
  expect(step_buffers.matches_source() && final_buffers.matches_source(),
         "a batch decodes to what was encoded");
  decode(corrupt_bytes(wire, random));
}

template <class Error, class Round>
int count_rejections(int rounds, const Round& round) {
  Random random(2);
  int rejected_count = 0;
  while (rounds-- > 0) {
    try {
      round(random);
    } catch (const Error&) {
      ++rejected_count;
    }
  }
  return rejected_count;
}

std::vector<std::int64_t> make_slot_indices(std::size_t envs) {
  std::vector<std::int64_t> slots(envs);
  std::iota(slots.begin(), slots.end(), 0);
  return slots;
}

}  // namespace

int fuzz_batches(int rounds) { return count_rejections<ServiceError>(rounds, fuzz_one_batch); }

int fuzz_snapshots(Pool& pool, std::size_t envs, int rounds) {
  const auto slots = make_slot_indices(envs);
  const std::string before = pool.snapshot(slots);
  Storage out(pool.get_layout().step, envs, {});
  const int rejected_count = count_rejections<SnapshotError>(rounds, [&](Random& random) {
    const Message snapshot = corrupt_bytes(before, random);
    if (random.uniform_int(2)) {  // Split the records, as a sharded client does.
      for (Reader reader(snapshot); !reader.is_at_end();) reader.read_raw_record();
    }
    pool.restore(snapshot, slots, {}, out.memory);
  });
  expect(pool.snapshot(slots) == before, "a corrupted snapshot leaves the state unchanged");
  return rejected_count;
}

int fuzz_actions(Pool& pool, std::size_t envs, int rounds) {
  const auto to_plain_fields = [](const std::vector<Field>& fields) {
    std::vector<WireField> wire_fields;
    for (const Field& field : fields) wire_fields.push_back({field, Encoding::kPlain});
    return wire_fields;
  };
  WireSteps steps(pool, envs,
                  {to_plain_fields(pool.get_layout().step),
                   to_plain_fields(pool.get_layout().final_step), envs});
  const std::size_t actions_per_head = envs * pool.get_spec().agents;
  std::vector<std::int64_t> legal(pool.get_spec().heads.size() * actions_per_head);
  std::vector<std::int64_t*> heads;
  for (std::size_t index = 0; index < legal.size(); index += actions_per_head)
    heads.push_back(&legal[index]);
  return count_rejections<ActionError>(rounds, [&](Random& random) {
    pool.sample(heads);
    const std::vector<std::int32_t> int32_actions(legal.begin(), legal.end());
    const std::string actions(reinterpret_cast<const char*>(int32_actions.data()),
                              int32_actions.size() * sizeof int32_actions[0]);
    const std::vector<std::uint8_t> paused(random.uniform_int(4) ? 0 : random.uniform_int(envs + 2),
                                           random.uniform_int(3));
    steps.step(random.uniform_int(4) ? corrupt_bytes(actions, random) : Message(actions), paused);
    std::vector<std::byte> buffer(steps.get_max_bytes());
    steps.encode(buffer.data());
  });
}

}  // namespace simyard
