// Tests the tree search on a small game whose optimal values are known.
#pragma once

namespace simyard {

// Throws unless the search finds the optimal values. Returns the number of roots checked.
int check_search_values(int simulations);

}  // namespace simyard
