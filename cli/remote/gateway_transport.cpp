#include "cli/remote/gateway_transport.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "lib/api/answers.h"
#include "lib/api/requests.h"
#include "lib/base/base64.h"
#include "lib/base/failpoint.h"
#include "lib/base/text.h"
#include "sandbox/mounts/blob_store.h"
#include "workspace/review/archive.h"

namespace mayfly::cli {

using namespace workspace;

Result<Json> GatewayTransport::sync(const StreamRequest& request) const {
  api::Sync body{.settled = {request.settled},
                 .read_only = request.includes_read_only,
                 .stop = stops_tasks_,
                 .names_only = request.names_only};
  for (const auto& list : request.known) body.known.push_back(to_base64(list));
  for (const auto& list : request.left_out) body.left_out.push_back(to_base64(list));
  return in_.pool.call(api::sync_sandbox(in_.sandbox), dump_json(body), in_.limit);
}

Result<Words> GatewayTransport::take_names(const StreamRequest& request) {
  if (!asks_guest_) return {};
  const Json answer = TRY(sync(request));
  Words streams;
  for (const Json* names : JsonObject(answer).array("names"))
    streams.push_back(names->is_string() ? from_base64(names->get<std::string>()).value_or("") : "");
  return streams;
}

Result<ChangesHeader> GatewayTransport::ask_guest(const StreamRequest& request) {
  const Json answer = TRY(sync(request));
  if (answer.contains("waiting")) return ChangesHeader::parse(answer["waiting"]);
  has_guest_failed_ = true;
  return fail("{}", join(notes_in(answer), "; "));
}

// A download that breaks off must not pass for a guest's broken stream, so it is whole before it is read.
Result<Spool> GatewayTransport::download(std::size_t disk) const {
  Spool spool = TRY(make_spool(in_.home));
  std::uint64_t size = 0;
  const auto keep = [&](std::string_view bytes) -> Result<> {
    size += bytes.size();
    if (size > max_change_stream(in_.disk_size)) return fail("the changes do not end");
    const auto written = failpoint(owner_step).and_then([&] { return write_all(spool.file.get(), bytes); });
    return written ? written : in_context(in_.home.data, written.error());
  };
  const auto target =
      api::get_changes(in_.sandbox, std::to_string(disk)).with("serial", header_->history.serial);
  TRY(TRY(in_.pool.open(target)).receive(keep, in_.limit));
  return spool;
}

Result<ChangeStreams> GatewayTransport::take_changes(const StreamRequest& request) {
  if (asks_guest_) header_ = TRY(ask_guest(request));
  if (header_->sandbox != in_.sandbox) return fail("the server's account of the changes is malformed");
  const auto spools = std::make_shared<std::map<std::size_t, Spool>>();
  for (std::size_t disk = 0; disk < in_.disks.size(); ++disk) {
    if (in_.disks[disk].writable || request.includes_read_only) spools->emplace(disk, TRY(download(disk)));
  }
  const auto open_stream = [spools](std::size_t disk) -> Result<Fd> {
    const int file = spools->at(disk).file.get();
    TRY(check(::lseek(file, 0, SEEK_SET), "cannot read from the state folder"));
    return duplicate(file);
  };
  const auto check_disks = [doubt = header_->doubt] {
    return doubt.empty() ? Result<>() : fail("{}", doubt);
  };
  return ChangeStreams{header_->history, open_stream, check_disks};
}

Result<agent::Activity> GatewayTransport::count_activity() {
  const auto answer =
      TRY(api::read<api::CaughtUp>(in_.pool.call(api::catch_up_sandbox(in_.sandbox), "", in_.limit)));
  return agent::Activity{answer.activity.value_or(0), answer.git_activity.value_or(0)};
}

Result<UpdateReceipt> GatewayTransport::send_update(std::size_t disk, const std::string& id,
                                                    const Spool& update) {
  const auto target = api::update_sent_disk(in_.sandbox, std::to_string(disk)).with("id", id);
  const auto answer =
      TRY(api::read<api::DiskUpdated>(in_.pool.upload(target, std::bind_front(&Spool::read, &update))));
  auto history = TRY(decode_history(answer.history, in_.sandbox));
  return UpdateReceipt{answer.in_the_way, std::move(history)};
}

}  // namespace mayfly::cli
