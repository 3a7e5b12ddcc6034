// play HOST:PORT ENV_ID ENVS EPISODES [FILE]
// Runs EPISODES episodes and prints each one's length. Writes every received array to FILE.
#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iostream>

#include "simyard/client/pool.hpp"

namespace simyard::client {
namespace {

template <class T>
void append_value(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

// Cycles through each agent's legal actions, and sets each control to 0.5, clamped to its bounds.
std::string select_actions(const Pool& pool, const Arrays& arrays, std::size_t step_index) {
  std::string actions;
  for (const v1::Field& field : pool.get_spec().fields()) {
    if (!field.name().starts_with("mask/")) continue;
    const std::string& mask = arrays.at(field.name()).bytes;
    const std::size_t action_count = field.shape(1);
    for (std::size_t row = 0; row < mask.size() / action_count; ++row) {
      std::vector<std::int32_t> legal_actions;
      for (std::size_t index = 0; index < action_count; ++index) {
        if (mask[row * action_count + index]) legal_actions.push_back(index);
      }
      append_value(actions, legal_actions[(step_index / 9 + row) % legal_actions.size()]);
    }
  }
  for (const v1::Field& field : pool.get_spec().controls()) {
    for (std::size_t index = 0; index < pool.get_env_count() * count_row_values(field); ++index) {
      const int column = index % count_row_values(field);
      const double value = std::clamp(0.5, field.lows().empty() ? field.low() : field.lows(column),
                                      field.highs().empty() ? field.high() : field.highs(column));
      field.dtype() == "float32" ? append_value<float>(actions, value)
                                 : append_value(actions, value);
    }
  }
  return actions;
}

void run_episodes(const std::vector<std::string>& arguments) {
  if (arguments.size() < 4)
    throw std::runtime_error("usage: play HOST:PORT ENV_ID ENVS EPISODES [FILE]");
  v1::OpenRequest request;
  request.set_env_id(arguments[1]);
  request.set_num_envs(std::stoul(arguments[2]));
  const char* token = std::getenv("SIMYARD_TOKEN");
  const char* ca_path = std::getenv("SIMYARD_TLS_CA");
  Pool pool(
      {.address = arguments[0], .token = token ? token : "", .ca_path = ca_path ? ca_path : ""},
      request);
  std::ofstream file;
  if (arguments.size() > 4) file.open(arguments[4], std::ios::binary);
  if (!file) throw std::runtime_error("cannot write " + arguments[4]);

  Arrays arrays = pool.reset();
  for (std::size_t step_index = 0, ended_count = 0;; ++step_index) {
    for (const v1::Field& field : pool.get_spec().fields()) file << arrays.at(field.name()).bytes;
    for (const std::int64_t length : arrays.at("episodes/length").as<std::int64_t>()) {
      std::cout << "episode " << ++ended_count << ": " << length << " steps\n";
    }
    if (ended_count >= std::stoul(arguments[3])) break;
    pool.step(select_actions(pool, arrays, step_index), arrays);
  }
}

}  // namespace
}  // namespace simyard::client

int main(int argc, char** argv) {
  setenv("GRPC_VERBOSITY", "NONE", /*overwrite=*/0);  // the error below gives the cause in one line
  try {
    simyard::client::run_episodes({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << "\n";
    return 1;
  }
}
