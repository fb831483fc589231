// Runs an .armnn file on the real Arm NN, whose Python binding has no reader for them.
// Usage: run_file MODEL OUTPUT INPUT... with raw bytes in the files, and binding ids from 0.

#include <armnn/ArmNN.hpp>
#include <armnnDeserializer/IDeserializer.hpp>

#include <fstream>
#include <iostream>
#include <iterator>

std::vector<uint8_t> contents(const char* path) {
    std::ifstream file(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
}

int main(int count, char** paths) try {
    auto reader = armnnDeserializer::IDeserializer::Create();
    auto network = reader->CreateNetworkFromBinary(contents(paths[1]));
    auto runtime = armnn::IRuntime::Create({});
    std::vector<std::string> messages;
    armnn::NetworkId id;
    std::string failure;
    auto optimized = armnn::Optimize(*network, {"CpuRef"}, runtime->GetDeviceSpec(), {},
                                     armnn::Optional<std::vector<std::string>&>(messages));
    if (runtime->LoadNetwork(id, std::move(optimized), failure) != armnn::Status::Success)
        throw std::runtime_error(failure);

    std::vector<std::vector<uint8_t>> buffers;
    armnn::InputTensors inputs;
    for (int binding = 0; binding < count - 3; ++binding) {
        buffers.push_back(contents(paths[binding + 3]));
        inputs.push_back({binding, {runtime->GetInputTensorInfo(id, binding), buffers.back().data()}});
    }
    auto info = runtime->GetOutputTensorInfo(id, 0);
    std::vector<char> result(info.GetNumBytes());
    if (runtime->EnqueueWorkload(id, inputs, {{0, {info, result.data()}}}) != armnn::Status::Success)
        throw std::runtime_error("the run failed");
    std::ofstream(paths[2], std::ios::binary).write(result.data(), result.size());
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
