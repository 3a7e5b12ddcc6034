// Runs every Pool operation on one simulator. The sanitizer tests build and run this program.
//
// Usage: exercise SIMULATOR STEPS ROUNDS < SETTINGS, or exercise batches ROUNDS. It prints the
// number of rejected rounds for each fuzzer. exercise search SIMULATIONS checks the tree search.
#include <cstdlib>
#include <iomanip>
#include <iostream>
#include <numeric>

#include "core/pool.hpp"
#include "core/random.hpp"
#include "core/simd_dispatch.hpp"
#include "core/snapshot.hpp"
#include "tests/decoders.hpp"
#include "tests/storage.hpp"
#include "tests/wager.hpp"

namespace simyard {
namespace {

constexpr std::size_t kEnvs = 7;

// One of: none | number X | text "X" | list COUNT VALUE... | table COUNT ("KEY" VALUE)...
Settings read_settings(std::istream& input) {
  std::string kind, text;
  double number = 0;
  input >> kind;
  if (kind == "none") return {};
  if (kind == "text") return input >> std::quoted(text), text;
  input >> number;
  if (kind == "number") return number;
  Settings::List list;
  Settings::Table table;
  for (int count = static_cast<int>(number); count > 0; --count) {
    if (kind == "list") list.push_back(read_settings(input));
    if (kind == "table" && input >> std::quoted(text))
      table.emplace_back(text, read_settings(input));
  }
  return kind == "list" ? Settings(list) : Settings(table);
}

struct Driver {
  Driver(const std::string& name, const Settings& settings, std::size_t threads,
         std::byte fill_byte)
      : pool(make_pool(name, settings, {.envs = kEnvs, .seed = 5, .threads = threads})),
        fill_byte(fill_byte),
        out(pool->get_layout().step, kEnvs, fill_byte),
        choices(pool->get_spec().heads.size(),
                std::vector<std::int64_t>(kEnvs * pool->get_spec().agents)) {
    for (auto& head : choices) actions.push_back(head.data());
    pool->reset({}, out.memory);
    pool->select_final_frames(std::vector<std::uint8_t>(kEnvs, true));
  }

  // Steps and returns all outputs. Drivers use different fill bytes, which exposes unwritten bytes.
  std::vector<std::vector<std::byte>> step() {
    for (auto& array : out.arrays) std::ranges::fill(array, fill_byte);
    pool->sample(actions);
    std::vector<std::uint8_t> paused(++steps % 3 ? 0 : kEnvs);
    if (!paused.empty()) paused[steps % kEnvs] = true;
    Storage final_steps(pool->get_layout().final_step, pool->step(actions, paused, out.memory),
                        fill_byte);
    pool->copy_final_steps(final_steps.memory);
    expect(pool->get_final_frames().size() ==
               final_steps.arrays[pool->get_layout().final_alive].size() / pool->get_spec().agents,
           "each episode that ends has a final frame");
    final_steps.arrays.insert(final_steps.arrays.end(), out.arrays.begin(), out.arrays.end());
    return final_steps.arrays;
  }

  std::unique_ptr<Pool> pool;
  std::byte fill_byte;
  Storage out;
  std::vector<std::vector<std::int64_t>> choices;
  std::vector<std::int64_t*> actions;
  std::size_t steps = 0;
};

void check_determinism(Driver& single_threaded, Driver& multithreaded, int steps) {
  std::vector<std::int64_t> all_slots(kEnvs);
  std::iota(all_slots.begin(), all_slots.end(), 0);
  for (int step = 0; step < steps; ++step) {
    set_simd_level(get_simd_levels().front());
    const auto expected = single_threaded.step();
    set_simd_level(get_simd_levels().back());
    expect(multithreaded.step() == expected,
           "outputs are independent of thread count, SIMD level and restores");
    if (step % 10 == 0)
      multithreaded.pool->restore(single_threaded.pool->snapshot(all_slots), all_slots, {},
                                  multithreaded.out.memory);
  }
  expect(!single_threaded.pool->draw_background().shapes.empty() &&
             !single_threaded.pool->draw_frame(0).shapes.empty(),
         "the background and the frame have shapes");
}

void check_rejected_step_preserves_state(Driver& driver) {
  const std::int64_t first_slot[] = {0};
  const std::string before = driver.pool->snapshot(first_slot);
  driver.pool->sample(driver.actions);
  driver.choices.back().back() = -1;  // In the last thread's range.
  try {
    driver.pool->step(driver.actions, {}, driver.out.memory);
    expect(false, "an out-of-range action is rejected");
  } catch (const ActionError&) {
    expect(driver.pool->snapshot(first_slot) == before,
           "a rejected step leaves the state unchanged");
  }
}

// Returns a copy of a valid record with a few bytes changed and the checksum recomputed.
std::string mutate_record(const std::string& name, int version, const std::string& record,
                          Random& random) {
  Reader reader = Reader(record).read_record(name, version);
  std::vector<std::uint8_t> state;
  while (!reader.is_at_end()) state.push_back(reader.read<std::uint8_t>());
  constexpr std::uint8_t kBoundaryBytes[] = {0x00, 0x01, 0x02, 0x7f, 0x80, 0xff};
  for (int changes = 1 + random.uniform_int(3); changes > 0; --changes) {
    const std::uint8_t value =
        random.uniform_int(2) ? kBoundaryBytes[random.uniform_int(6)] : random.uniform_int(256);
    state[random.uniform_int(state.size())] = value;
  }
  if (random.uniform_int(20) == 0) state.resize(random.uniform_int(state.size() + 8));
  Writer writer;
  writer.begin_record(name, version);
  for (const std::uint8_t byte : state) writer.write(byte);
  writer.end_record();
  return std::move(writer).release_bytes();
}

// Each mutated record must either be rejected or restore a state that can be stepped safely.
int fuzz_snapshot_records(const std::string& name, Driver& source, Driver& target, int count) {
  const std::int64_t first_slot[] = {0};
  Random random(1);
  int rejected_count = 0;
  for (int round = 0; round < count; ++round) {
    if (round % 4 == 0) source.step();
    const std::string mutated = mutate_record(name, source.pool->get_spec().version,
                                              source.pool->snapshot(first_slot), random);
    try {
      target.pool->restore(mutated, first_slot, {}, target.out.memory);
    } catch (const SnapshotError&) {
      ++rejected_count;
      continue;
    }
    target.pool->draw_frame(0);
    for (int step = 0; step < 3; ++step) target.step();
  }
  return rejected_count;
}

}  // namespace
}  // namespace simyard

int main(int count, char** arguments) {
  using namespace simyard;
  expect(count == 3 || count == 4, "the usage is at the top of exercise.cpp");
  const std::string name = arguments[1];
  const int rounds = std::atoi(arguments[count - 1]);
  if (name == "batches" || name == "search") {
    std::cout << (name == "search" ? check_search_values : fuzz_batches)(rounds) << "\n";
    return 0;
  }
  const Settings settings = read_settings(std::cin);
  Driver single_threaded(name, settings, 1, std::byte{0}),
      multithreaded(name, settings, 3, std::byte{1});
  check_determinism(single_threaded, multithreaded, std::atoi(arguments[2]));
  check_rejected_step_preserves_state(multithreaded);
  Driver target(name, settings, 1, std::byte{0});
  std::cout << fuzz_snapshot_records(name, single_threaded, target, rounds) << "\n";
  std::cout << fuzz_snapshots(*single_threaded.pool, kEnvs, rounds) << "\n";
  std::cout << fuzz_actions(*single_threaded.pool, kEnvs, rounds) << "\n";
}
