// A user's program outside the checkout: consumer HOST:PORT
#include <iostream>
#include <simyard/client/pool.hpp>

int main(int, char** argv) {
  simyard::v1::OpenRequest request;
  request.set_env_id("snake");
  request.set_num_envs(2);
  simyard::client::Pool pool({.address = argv[1]}, request);
  pool.reset(5);
  const std::int32_t actions[] = {1, 1};
  const auto arrays = pool.step({reinterpret_cast<const char*>(actions), sizeof actions});
  std::cout << pool.get_spec().env_id() << (pool.is_local() ? " local " : " grpc ");
  for (const int value : arrays.at("obs/board").as<std::uint8_t>()) std::cout << value;
  std::cout << "\n";
}
