#include "session.hpp"

#include <condition_variable>
#include <mutex>
#include <utility>

namespace simyard::client {
namespace {

constexpr std::chrono::milliseconds kOpenTimeout{60'000}, kLeaseCallTimeout{2'000};
constexpr int kRenewalsPerLease = 4;

}  // namespace

Session::Session(const Server& server)
    : server_(server), stub_(v1::EnvService::NewStub(create_channel(server))) {}

Session::~Session() {
  if (grpc_stream_) stream_context_->TryCancel();
  local_stream_.reset();
  renewal_thread_ = {};
  if (pool_id_.empty()) return;
  v1::CloseRequest request;
  request.set_pool_id(pool_id_);
  v1::CloseResponse response;  // If the call fails, the pool's lease expires.
  stub_->Close(create_context(kLeaseCallTimeout).get(), request, &response);
}

v1::OpenResponse Session::open_pool(v1::OpenRequest request) {
  request.set_final_step(true);
  if (const auto location = get_client_location(server_.address)) {
    *request.mutable_location() = *location;
  }
  v1::OpenResponse response;
  const auto context = create_context(kOpenTimeout);
  const grpc::Status status = stub_->Open(context.get(), request, &response);
  if (!status.ok()) throw_call_error(server_, status, *context);
  pool_id_ = response.pool_id();
  is_local_ = response.local();
  const std::chrono::duration<double> interval(response.lease_seconds() / kRenewalsPerLease);
  renewal_thread_ = std::jthread([=, this](std::stop_token stop) { renew_lease(stop, interval); });
  return response;
}

const v1::Reply& Session::send_with_retry(v1::Command& command) {
  std::optional<std::chrono::steady_clock::time_point> deadline;
  while (true) {
    try {
      if (is_local_ && !local_stream_) open_local_stream();
      if (local_stream_) {
        local_stream_->send_command(command, reply_);
      } else {
        command.clear_use_shared_memory();
        send_over_grpc(command);
      }
      return reply_;
    } catch (const UnreachableError&) {
      local_stream_.reset();
      const auto now = std::chrono::steady_clock::now();
      if (!deadline) deadline = now + server_.reconnect_timeout;
      if (now >= *deadline) throw;
      std::this_thread::sleep_for(kRetryInterval);
    }
  }
}

std::string_view Session::get_batch_data() const {
  if (local_stream_) return local_stream_->get_batch_data(reply_.batch());
  return reply_.batch().data();
}

std::unique_ptr<grpc::ClientContext> Session::create_context(
    std::optional<std::chrono::milliseconds> timeout) const {
  auto context = std::make_unique<grpc::ClientContext>();
  if (!server_.token.empty()) context->AddMetadata("authorization", "Bearer " + server_.token);
  if (timeout) context->set_deadline(std::chrono::system_clock::now() + *timeout);
  return context;
}

void Session::renew_lease(std::stop_token stop, std::chrono::duration<double> interval) {
  v1::RenewRequest request;
  request.set_pool_id(pool_id_);
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any stop_condition;
  while (!stop_condition.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) {
    v1::RenewResponse response;  // If the call fails, the next command reports the cause.
    stub_->Renew(create_context(kLeaseCallTimeout).get(), request, &response);
  }
}

void Session::open_local_stream() {
  v1::OpenLocalStreamRequest request;
  request.set_pool_id(pool_id_);
  v1::OpenLocalStreamResponse offer;
  const auto context = create_context(kOpenTimeout);
  const grpc::Status status = stub_->OpenLocalStream(context.get(), request, &offer);
  if (status.error_code() == grpc::UNAVAILABLE) throw_call_error(server_, status, *context);
  if (status.ok()) local_stream_ = LocalStream::connect(offer, describe_service(server_));
  is_local_ = local_stream_ != nullptr;
}

void Session::send_over_grpc(const v1::Command& command) {
  if (!grpc_stream_) {
    stream_context_ = create_context();
    grpc_stream_ = stub_->Play(stream_context_.get());
  }
  if (grpc_stream_->Write(command) && grpc_stream_->Read(&reply_)) return;
  const grpc::Status status = std::exchange(grpc_stream_, nullptr)->Finish();
  throw_call_error(server_, status, *stream_context_);
}

}  // namespace simyard::client
