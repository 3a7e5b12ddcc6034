#include "simulators/moba/moba.hpp"

namespace simyard::moba {
namespace {

std::unique_ptr<Pool> make_pool(const std::string& name, const Settings& settings,
                                const PoolOptions& options) {
  return (settings["mode"].as_string() == "1v1" ? make_duel_pool : make_match_pool)(name, settings,
                                                                                    options);
}

[[maybe_unused]] const bool kRegistered =
    get_simulator_registry().emplace("moba", make_pool).second;

}  // namespace
}  // namespace simyard::moba
