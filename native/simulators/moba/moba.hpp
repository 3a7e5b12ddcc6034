// Pool factories for the 1v1 and 5v5 modes, which share one engine and one simulator name.
#pragma once

#include <memory>

#include "core/pool.hpp"

namespace simyard::moba {

constexpr int kVersion = 3;

std::unique_ptr<Pool> make_duel_pool(const std::string& name, const Settings&, const PoolOptions&);
std::unique_ptr<Pool> make_match_pool(const std::string& name, const Settings&, const PoolOptions&);

}  // namespace simyard::moba
