// Where cuDNN keeps the weights of a recurrent network, which LibTorch asks before it runs one. Projections are not
// known.

#include <cudnn.h>

#include <cstddef>

struct cudnnTensorStruct {
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  int rows = 1;
  int columns = 1;
};

/// Each direction of each layer has its gates' matrices for the input, those for the state, and then their biases.
struct cudnnRNNStruct {
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  int gates = 1;
  int directions = 1;
  int layers = 1;
  int inputs = 0;
  int width = 0;

  [[nodiscard]] int inputs_of(int pass) const { return pass < directions ? inputs : directions * width; }
  [[nodiscard]] int start_of(int pass) const {
    int elements = 0;
    for (int earlier = 0; earlier < pass; ++earlier) elements += gates * width * (inputs_of(earlier) + width + 2);
    return elements;
  }
  [[nodiscard]] std::size_t bytes_in(int elements) const {
    const std::size_t size = type == CUDNN_DATA_FLOAT ? 4 : 2;
    return static_cast<std::size_t>(elements) * (type == CUDNN_DATA_DOUBLE ? 8 : size);
  }
};

extern "C" {

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* tensor) {
  *tensor = new cudnnTensorStruct;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensor) {
  delete tensor;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, int, cudnnDataType_t* type, int* rank,
                                         int* sizes, int*) {
  *type = tensor->type;
  *rank = 3;
  sizes[0] = 1;
  sizes[1] = tensor->rows;
  sizes[2] = tensor->columns;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateRNNDescriptor(cudnnRNNDescriptor_t* network) {
  *network = new cudnnRNNStruct;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroyRNNDescriptor(cudnnRNNDescriptor_t network) {
  delete network;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetRNNDescriptor_v8(cudnnRNNDescriptor_t network, cudnnRNNAlgo_t, cudnnRNNMode_t cell,
                                       cudnnRNNBiasMode_t, cudnnDirectionMode_t direction, cudnnRNNInputMode_t,
                                       cudnnDataType_t type, cudnnDataType_t, cudnnMathType_t, int inputs, int width,
                                       int, int layers, cudnnDropoutDescriptor_t, unsigned) {
  *network = {type, 1, direction == CUDNN_BIDIRECTIONAL ? 2 : 1, layers, inputs, width};
  if (cell == CUDNN_GRU) network->gates = 3;
  if (cell == CUDNN_LSTM) network->gates = 4;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t, cudnnRNNDescriptor_t network, std::size_t* bytes) {
  *bytes = network->bytes_in(network->start_of(network->layers * network->directions));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t, cudnnRNNDescriptor_t network, int pass, std::size_t,
                                      const void* weights, int gate, cudnnTensorDescriptor_t matrix,
                                      void** matrix_address, cudnnTensorDescriptor_t bias, void** bias_address) {
  const int width = network->width;
  const int gates = network->gates;
  const int inputs = network->inputs_of(pass);
  const auto address_after = [&](int columns) {
    return static_cast<char*>(const_cast<void*>(weights)) +
           network->bytes_in(network->start_of(pass) + (columns * width));
  };
  if (matrix != nullptr) {
    *matrix = {network->type, width, gate < gates ? inputs : width};
    *matrix_address = address_after(gate < gates ? gate * inputs : (gates * inputs) + ((gate - gates) * width));
  }
  if (bias != nullptr) {
    *bias = {network->type, width, 1};
    *bias_address = address_after((gates * (inputs + width)) + gate);
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t, cudnnRNNDescriptor_t, cudnnForwardMode_t,
                                        cudnnRNNDataDescriptor_t, std::size_t* workspace, std::size_t* reserve) {
  *workspace = 0;
  if (reserve != nullptr) *reserve = 0;
  return CUDNN_STATUS_SUCCESS;
}

}  // extern "C"
