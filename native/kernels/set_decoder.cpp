#include <deque>

#include "kernels/set_kernels.hpp"

namespace simyard::kernels::SIMD_LEVEL {
namespace {

// Views of the parts of a decoder's parameter matrix, or of its gradient.
template <class Element>
struct DecoderParameters {
  DecoderParameters(const SetDecoder& decoder, MatrixView<Element> parameters)
      : output_weight(parameters[parameters.row_count - 1]), parameters_(parameters) {
    for (int input = 0; input < kSetDecoderInputCount; ++input) {
      input_weights[input] = parameters.slice_rows(input_size_, decoder.inputs[input].column_count);
      input_size_ += decoder.inputs[input].column_count;
    }
  }

  // `layer` counts the hidden layers from 0, and must not be the first.
  MatrixView<Element> get_weight(Index layer) const {
    const Index width = parameters_.column_count;
    return parameters_.slice_rows(input_size_ + (layer - 1) * (width + 1), width);
  }
  Element* get_bias(Index layer) const { return get_weight(layer)[parameters_.column_count]; }

  std::array<MatrixView<Element>, kSetDecoderInputCount> input_weights;
  Element* output_weight;

 private:
  MatrixView<Element> parameters_;
  Index input_size_ = 0;
};

float compute_dot_product(const float* left, const float* right, Index width) {
  Vector sums{};
  visit_vectors(width, [&](Index column, int lanes) {
    sums += load_lanes(left + column, lanes) * load_lanes(right + column, lanes);
  });
  const Quad quad = fold_to_quad(sums);
  return (quad[0] + quad[2]) + (quad[1] + quad[3]);
}

// Computes the gradients of the last hidden layer's preactivations, and adds to `weight_grad`.
void backpropagate_output_layer(const float* output_grads, ConstMatrix activations,
                                const float* weight, float negative_slope, Matrix grads,
                                float* weight_grad) {
  visit_vectors(grads.column_count, [=](Index column, int lanes) {
    const Vector weights = load_lanes(weight + column, lanes);
    Vector sums{};
    for (Index row = 0; row < grads.row_count; ++row) {
      const Vector outputs = load_lanes(activations[row] + column, lanes);
      sums += output_grads[row] * outputs;
      store_vector(grads[row] + column,
                   backpropagate_relu_lanes(output_grads[row] * weights, outputs, negative_slope));
    }
    add_to_lanes(weight_grad + column, sums, lanes);
  });
}

}  // namespace

void decode_sets(const SetDecoderForward& pass) {
  const SetDecoder& decoder = pass.decoder;
  const Index total_row_count = decoder.inputs[0].row_count, width = pass.set_biases.column_count;
  const DecoderParameters parameters(decoder, decoder.parameters);
  std::deque<PackedMatrix> input_weights, hidden_weights;
  for (const ConstMatrix weight : parameters.input_weights)
    input_weights.emplace_back(weight.row_count, width).pack_rows(weight);
  for (Index layer = 1; layer < decoder.hidden_layer_count; ++layer)
    hidden_weights.emplace_back(width, width).pack_rows(parameters.get_weight(layer));
  // Unless the activations are saved, consecutive layers alternate between these halves.
  const ScratchMatrix buffer(2 * kSetChunkSize, width);

  for (Index first_row = 0; first_row < total_row_count; first_row += kSetChunkSize) {
    const Index row_count = std::min(kSetChunkSize, total_row_count - first_row);
    const auto get_activations = [&](Index layer) {
      return pass.activations
                 ? pass.activations.slice_rows(layer * total_row_count + first_row, row_count)
                 : buffer.slice_rows(layer % 2 * kSetChunkSize, row_count);
    };
    const Matrix sums = buffer.slice_rows(0, row_count);
    for (Index row = 0; row < row_count; ++row)
      copy_row(pass.set_biases[decoder.set_indices[first_row + row]], width, sums[row]);
    for (int input = kSetDecoderInputCount - 1; input >= 0; --input) {
      const bool is_last = input == 0;
      multiply_packed(decoder.inputs[input].slice_rows(first_row, row_count), input_weights[input],
                      {.addend = sums, .negative_slope = is_last ? decoder.negative_slope : 1},
                      is_last ? get_activations(0) : sums);
    }
    for (Index layer = 1; layer < decoder.hidden_layer_count; ++layer) {
      const ConstMatrix bias{parameters.get_bias(layer), row_count, width, 0};
      multiply_packed(get_activations(layer - 1), hidden_weights[layer - 1],
                      {.addend = bias, .negative_slope = decoder.negative_slope},
                      get_activations(layer));
    }
    const ConstMatrix hidden = get_activations(decoder.hidden_layer_count - 1);
    for (Index row = 0; row < row_count; ++row)
      pass.outputs[first_row + row] =
          compute_dot_product(hidden[row], parameters.output_weight, width);
  }
}

void backpropagate_set_decoder(const SetDecoderBackward& pass) {
  const SetDecoder& decoder = pass.decoder;
  const Index total_row_count = decoder.inputs[0].row_count;
  const Index width = decoder.parameters.column_count;
  const DecoderParameters parameters(decoder, decoder.parameters);
  const DecoderParameters parameter_grads(decoder, pass.parameter_grads);
  std::deque<PackedMatrix> input_weights, hidden_weights;
  for (const ConstMatrix weight : parameters.input_weights)
    input_weights.emplace_back(width, weight.row_count).pack_transposed(weight);
  for (Index layer = 1; layer < decoder.hidden_layer_count; ++layer)
    hidden_weights.emplace_back(width, width).pack_transposed(parameters.get_weight(layer));
  const ScratchMatrix grad_buffer(kSetChunkSize, width), product_buffer(kSetChunkSize, width);
  PackedMatrix packed_grads(kSetChunkSize, width);
  fill_zeros(pass.parameter_grads);
  fill_zeros(pass.set_bias_grads);

  for (Index first_row = 0; first_row < total_row_count; first_row += kSetChunkSize) {
    const Index row_count = std::min(kSetChunkSize, total_row_count - first_row);
    const auto get_activations = [&](Index layer) {
      return pass.activations.slice_rows(layer * total_row_count + first_row, row_count);
    };
    const Matrix grads = grad_buffer.slice_rows(0, row_count);  // of a layer's preactivations
    const Matrix products = product_buffer.slice_rows(0, row_count);
    const float negative_slope = decoder.negative_slope;
    backpropagate_output_layer(
        pass.output_grads + first_row, get_activations(decoder.hidden_layer_count - 1),
        parameters.output_weight, negative_slope, grads, parameter_grads.output_weight);
    for (Index layer = decoder.hidden_layer_count - 1; layer > 0; --layer) {
      const ConstMatrix inputs = get_activations(layer - 1);
      add_column_sums(grads, parameter_grads.get_bias(layer));
      packed_grads.pack_rows(grads);
      add_transposed_product(inputs, packed_grads, parameter_grads.get_weight(layer));
      multiply_packed(grads, hidden_weights[layer - 1], {}, products);
      for (Index row = 0; row < row_count; ++row) {
        visit_vectors(width, [=](Index column, int lanes) {
          store_vector(
              grads[row] + column,
              backpropagate_relu_lanes(load_lanes(products[row] + column, lanes),
                                       load_lanes(inputs[row] + column, lanes), negative_slope));
        });
      }
    }

    for (Index row = 0; row < row_count; ++row)
      add_row(grads[row], width, pass.set_bias_grads[decoder.set_indices[first_row + row]]);
    packed_grads.pack_rows(grads);
    for (int input = 0; input < kSetDecoderInputCount; ++input) {
      add_transposed_product(decoder.inputs[input].slice_rows(first_row, row_count), packed_grads,
                             parameter_grads.input_weights[input]);
      if (const Matrix input_grads = pass.input_grads[input])
        multiply_packed(grads, input_weights[input], {},
                        input_grads.slice_rows(first_row, row_count));
    }
  }
}

}  // namespace simyard::kernels::SIMD_LEVEL
