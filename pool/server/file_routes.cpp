// Files in and out of a sandbox. They are streamed, so their size costs no memory.

#include "lib/api/refusal.h"
#include "pool/server/requests.h"
#include "pool/server/routes.h"
#include "sandbox/session/guest_files.h"

namespace mayfly::pool {

Result<> transfer(const Call& call, const std::function<Result<>(Session&, Sandbox&)>& move) {
  const auto session = TRY(call.pool.find(call.id));
  const auto sandbox = TRY(session->use());
  const std::stop_token stop = session->stop_token(), expiry = sandbox->expiry();
  const auto interrupt = [&] { call.client.interrupt(); };
  const std::stop_callback on_stop(stop, interrupt), on_expiry(expiry, interrupt);
  const auto moved = move(*session, *sandbox);
  if (moved) return moved;
  if (stop.stop_requested() || expiry.stop_requested()) return session->refuse_as_ending();
  return judge_file_failure(moved.error(), *sandbox);
}

std::string guest_path(const SessionInfo& info, const std::string& path) {
  if (path.starts_with('/')) return path;
  return fmt::format("{}{}{}", info.workdir, info.workdir.ends_with('/') ? "" : "/", path);
}

Failure judge_file_failure(const Error& error, Sandbox& sandbox) {
  if (error.kind == ErrorKind::no_such_user) return api::refuse(error.kind, "user", error.message);
  if (error.kind != ErrorKind::internal) return Failure(error);
  if (error.errnum == ENOENT) return api::refuse(ErrorKind::not_found, "path", error.message);
  if (error.errnum == ENOSPC || error.errnum == EFBIG)
    return api::refuse(ErrorKind::too_large, "path", error.message);
  if (error.errnum == EEXIST || error.errnum == ENOTEMPTY)
    return api::refuse(ErrorKind::conflict, "path", error.message);
  if (agent::is_about_a_file(error.errnum)) return api::invalid("path", error.message);
  return sandbox.explain(error);
}

Result<> get_file(const Call& call) {
  Connection& client = call.client;
  const auto start = [&] {
    if (!client.is_streaming()) client.start_stream("application/octet-stream");
  };
  const FileRequest file = TRY(parse_file_query(call.client.query()));
  TRY(transfer(call, [&](Session& session, Sandbox& sandbox) {
    return read_guest_file(sandbox, guest_path(session.info(), file.path), [&](std::string_view bytes) {
      start();
      client.add(bytes);
      return client.flush({});
    });
  }));
  start();
  client.end_stream(Clock::now());
  return {};
}

Result<> put_file(const Call& call) {
  const FileRequest file = TRY(parse_file_query(call.client.query()));
  TRY(transfer(call, [&](Session& session, Sandbox& sandbox) {
    return write_guest_file(sandbox, {guest_path(session.info(), file.path), file.mode, file.user},
                            [&] { return call.client.read_chunk(no_deadline); });
  }));
  return call.answer_empty();
}

}  // namespace mayfly::pool
