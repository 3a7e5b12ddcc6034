// Buffers the final steps, metrics and frames of the episodes that ended on one thread in one step.
#pragma once

#include <algorithm>
#include <vector>

#include "core/pool.hpp"
#include "core/simulator.hpp"

namespace simyard {

class alignas(64) FinalStepBuffer {  // Aligned to prevent false sharing.
 public:
  explicit FinalStepBuffer(const std::vector<Field>& fields) : storage_(fields.size()) {
    for (const Field& field : fields) columns_.push_back({nullptr, field.get_row_bytes()});
  }

  std::size_t size() const { return count_; }
  const Column* get_columns() const { return columns_.data(); }
  const std::vector<FinalFrame>& get_frames() const { return frames_; }
  void add_frame(FinalFrame frame) { frames_.push_back(std::move(frame)); }
  void clear() {
    count_ = 0;
    frames_.clear();
  }

  // Appends an uninitialized row and returns its index.
  std::size_t append_row() {
    if (count_ == capacity_) grow();
    return count_++;
  }

  void copy_to(Arrays out, std::size_t first_row) const {
    for (std::size_t field = 0; field < columns_.size(); ++field) {
      const auto [data, row_bytes] = columns_[field];
      std::copy_n(data, count_ * row_bytes, out[field] + first_row * row_bytes);
    }
  }

 private:
  [[gnu::noinline]] void grow() {
    capacity_ = 2 * capacity_ + 1;
    for (std::size_t field = 0; field < columns_.size(); ++field) {
      storage_[field].resize(capacity_ * columns_[field].row_bytes);
      columns_[field].data = storage_[field].data();
    }
  }

  std::vector<std::vector<std::byte>> storage_;
  std::vector<Column> columns_;
  std::vector<FinalFrame> frames_;
  std::size_t count_ = 0, capacity_ = 0;
};

}  // namespace simyard
