#include "kernels/adam.hpp"
#include "kernels/entity_mlp.hpp"
#include "kernels/gru.hpp"
#include "kernels/linear.hpp"
#include "kernels/lstm.hpp"
#include "kernels/set_kernels.hpp"
#include "kernels/window_mlp_kernels.hpp"

namespace simyard::kernels::SIMD_LEVEL {

const KernelTable kKernelTable = {
    compute_product,  backpropagate_linear,        scan_gru,    backpropagate_gru,
    attend_sets,      backpropagate_set_attention, decode_sets, backpropagate_set_decoder,
    apply_window_mlp, backpropagate_window_mlp,    scan_lstm,   backpropagate_lstm,
    encode_entities,  backpropagate_entities,      apply_adam,  sum_squares};

}  // namespace simyard::kernels::SIMD_LEVEL
