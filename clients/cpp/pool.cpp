#include "simyard/client/pool.hpp"

#include <utility>

#include "session.hpp"

namespace simyard::client {

Pool::Pool(const Server& server, const v1::OpenRequest& request)
    : session_(std::make_unique<Session>(server)),
      open_response_(session_->open_pool(request)),
      env_count_(request.num_envs()) {}

Pool::~Pool() = default;

bool Pool::is_local() const { return session_->is_local(); }

Arrays Pool::reset(std::optional<std::uint64_t> seed) {
  v1::Command command;
  v1::Reset& reset = *command.mutable_reset();
  if (seed) reset.set_seed(*seed);
  Arrays arrays;
  apply_command(command, arrays);
  return arrays;
}

Arrays Pool::step(std::string actions) {
  Arrays arrays;
  step(std::move(actions), arrays);
  return arrays;
}

void Pool::step(std::string actions, Arrays& out) {
  v1::Command command;
  command.mutable_step()->set_actions(std::move(actions));
  apply_command(command, out);
}

void Pool::apply_command(v1::Command& command, Arrays& out) {
  command.set_pool_id(open_response_.pool_id());
  command.set_sequence(last_sequence_ + 1);
  const v1::Reply& reply = session_->send_with_retry(command);
  if (reply.has_refusal()) throw Refusal(reply.refusal().error(), reply.refusal().message());
  ++last_sequence_;
  decode_batch(get_spec(), env_count_, reply.batch().ended(), session_->get_batch_data(), out);
}

}  // namespace simyard::client
