#include "core/action_validator.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/bits.hpp"
#include "core/errors.hpp"
#include "core/simd_dispatch.hpp"

namespace simyard {
namespace {

constexpr std::size_t kWordBits = 64;
constexpr std::uint64_t kSamplingBranch = ~std::uint64_t{0};  // No slot has this index.

std::size_t get_word_count(std::size_t choices) { return (choices + kWordBits - 1) / kWordBits; }

// Returns the index of the set bit that has `rank` set bits below it.
int select_bit(std::uint64_t word, std::uint32_t rank) {
  const int lowest = std::countr_zero(word);
  const std::uint64_t shifted = word >> lowest;
  // Contiguous set bits.
  if ((shifted & (shifted + 1)) == 0) return lowest + static_cast<int>(rank);
  int bit_index = 0;
  for (int width = kWordBits / 2; width > 0; width /= 2) {  // Branchless binary search.
    const std::uint32_t lower_count =
        std::popcount((word >> bit_index) & ((std::uint64_t{1} << width) - 1));
    const int upper_half_mask = -static_cast<int>(rank >= lower_count);
    bit_index += width & upper_half_mask;
    rank -= lower_count & upper_half_mask;
  }
  return bit_index;
}

std::int64_t sample_legal_action(const std::uint64_t* legal, std::size_t word_count,
                                 Random& random) {
  std::uint32_t count = 0;
  for (std::size_t word = 0; word < word_count; ++word) count += std::popcount(legal[word]);
  std::uint32_t rank = random.uniform_int(count);
  for (std::size_t word = 0; word < word_count; ++word) {
    const std::uint32_t word_bit_count = std::popcount(legal[word]);
    if (rank < word_bit_count) return word * kWordBits + select_bit(legal[word], rank);
    rank -= word_bit_count;
  }
  return 0;
}

}  // namespace

ActionValidator::ActionValidator(std::vector<Head> heads, int agents, std::size_t envs,
                                 std::uint64_t first_slot)
    : heads_(std::move(heads)), agents_(agents), first_slot_(first_slot), streams_(envs) {
  for (const Head& head : heads_)
    mask_bits_.emplace_back(envs * agents_ * get_word_count(head.choices));
}

void ActionValidator::seed(std::uint64_t seed) {
  const Random root = Random(seed).derive_stream(kSamplingBranch);
  for (std::size_t env = 0; env < get_env_count(); ++env) {
    streams_[env] = root.derive_stream(first_slot_ + env).next();
  }
  seed_ = seed;
  draw_count_ = 0;
}

void ActionValidator::set_sampler_state(SamplerState state) {
  seed(state.first);
  draw_count_ = state.second;
}

void ActionValidator::store_masks(std::size_t head, const std::byte* mask, IndexRange range) {
  const std::size_t choices = heads_[head].choices, word_count = get_word_count(choices);
  const std::size_t first_row = range.begin * agents_,
                    row_count = (range.end - range.begin) * agents_;
  std::uint64_t* legal = mask_bits_[head].data() + first_row * word_count;

  // Pack the whole range into one bit stream, then extract each agent's bits from it.
  thread_local std::vector<std::byte> bit_stream;
  bit_stream.resize(get_packed_size(row_count * choices) + 2 * sizeof *legal);
  pack_bits(mask + first_row * choices, row_count * choices, bit_stream.data());
  const std::byte* packed = bit_stream.data();
  dispatch_simd([=] {
    for (std::size_t word = 0; word < word_count; ++word) {
      const std::size_t unused_bits = kWordBits - std::min(kWordBits, choices - word * kWordBits);
      for (std::size_t row = 0; row < row_count; ++row) {
        const std::size_t bit = row * choices + word * kWordBits;
        std::uint64_t low, high;
        std::memcpy(&low, packed + bit / 8, sizeof low);
        std::memcpy(&high, packed + bit / 8 + 1, sizeof high);
        const std::uint64_t bits = low >> bit % 8 | high << (8 - bit % 8);
        legal[row * word_count + word] = bits & ~std::uint64_t{0} >> unused_bits;
      }
    }
  });
}

void ActionValidator::check(std::span<const std::int64_t* const> actions, Paused paused,
                            IndexRange range) const {
  if (!paused.empty() && paused.size() != get_env_count()) {
    throw_error<ActionError>("paused must have a byte for each of the ", get_env_count(),
                             " envs, not ", paused.size());
  }
  for (std::size_t head = 0; head < heads_.size(); ++head) {
    const std::uint64_t choices = heads_[head].choices, word_count = get_word_count(choices);
    const std::uint64_t* legal = mask_bits_[head].data();
    const std::int64_t* head_actions = actions[head];
    for (std::size_t row = range.begin * agents_, end = range.end * agents_; row < end; ++row) {
      const auto action = static_cast<std::uint64_t>(head_actions[row]);
      if (action >= choices ||
          !(legal[row * word_count + action / kWordBits] >> action % kWordBits & 1)) {
        if (paused.empty() || !paused[row / agents_])
          throw_invalid_action(head, row, head_actions[row]);
      }
    }
  }
}

void ActionValidator::sample(std::span<std::int64_t* const> actions, IndexRange range) const {
  for (std::size_t head = 0; head < heads_.size(); ++head) {
    const std::uint64_t draw_key = Random(draw_count_).derive_stream(head).next();
    const std::size_t agents = agents_, word_count = get_word_count(heads_[head].choices);
    const std::uint64_t *legal = mask_bits_[head].data(), *streams = streams_.data();
    std::int64_t* head_actions = actions[head];
    const auto sample_rows = [=](std::size_t width) {
      for (std::size_t env = range.begin; env < range.end; ++env) {
        Random random(streams[env] ^ draw_key);
        for (std::size_t row = env * agents; row < (env + 1) * agents; ++row) {
          head_actions[row] = sample_legal_action(legal + row * width, width, random);
        }
      }
    };
    // Passing the constant 1 lets the compiler remove the loops over words.
    dispatch_simd([&] { word_count == 1 ? sample_rows(1) : sample_rows(word_count); });
  }
}

void ActionValidator::throw_invalid_action(std::size_t head, std::size_t row,
                                           std::int64_t action) const {
  const auto& [name, choices] = heads_[head];
  const bool in_range = action >= 0 && action < choices;
  throw_error<ActionError>(
      "slot ", first_slot_ + row / agents_, ", agent ", row % agents_, ": action ", action,
      heads_.size() > 1 ? " of head '" + name + "'" : "",
      in_range ? " is masked; choose one that the last step's mask allows"
               : " is out of range; choose from 0 to " + std::to_string(choices - 1));
}

}  // namespace simyard
