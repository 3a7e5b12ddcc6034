// Builds the search's initial plan with one sequential auction of tasks among coalitions.
#pragma once

#include "scheduling/problem.hpp"

namespace simyard::scheduling {

// Awards the tasks in order of lowest bid. For each open task, the coalition that can cover it
// earliest bids its members' mean travel and waiting time, plus terms that favor early, long and
// remote tasks.
Plan run_auction(const Problem& problem);

}  // namespace simyard::scheduling
