#include "agent/protocol.h"

#include <algorithm>
#include <array>

#include "lib/base/bytes.h"
#include "lib/base/error_kind.h"
#include "lib/base/unix_socket.h"

namespace mayfly::agent {
namespace {

struct Header {
  Kind kind;
  std::uint32_t size;
};
static_assert(sizeof(Header) == 8);

}  // namespace

std::string make_frame(Kind kind, std::string_view payload) {
  const Header header{kind, static_cast<std::uint32_t>(payload.size())};
  return std::string(bytes_of(header)).append(payload);
}

Result<> send_frame(int socket, Kind kind, std::string_view payload, Deadline deadline) {
  return send_all(socket, make_frame(kind, payload), {}, deadline);
}

Result<> FrameReader::fill(int socket, std::string& buffer, Deadline deadline) {
  while (filled_ < buffer.size()) {
    const std::size_t count = TRY(read_some(socket, std::span(buffer).subspan(filled_), deadline));
    if (count == 0) return Failure(Error{.message = "the agent's channel closed", .errnum = EPIPE});
    filled_ += count;
  }
  filled_ = 0;
  return {};
}

Result<Frame> FrameReader::read(int socket, Deadline deadline) {
  if (!in_payload_) TRY(fill(socket, header_, deadline));
  Header header{Kind::failure, 0};
  std::memcpy(&header, header_.data(), sizeof header);
  if (header.size > max_size_) return fail("a message on the agent's channel is over {} bytes", max_size_);
  in_payload_ = true;
  payload_.resize(header.size);
  TRY(fill(socket, payload_, deadline));
  in_payload_ = false;
  return Frame{header.kind, std::exchange(payload_, {})};
}

bool is_about_a_file(int errnum) {
  constexpr std::array codes{ENOENT, EISDIR, ENOTDIR,      ENOSPC,    EROFS, EACCES, EPERM,  EEXIST,
                             ELOOP,  ENXIO,  ENAMETOOLONG, ENOTEMPTY, EBUSY, EINVAL, ETXTBSY};
  return std::ranges::count(codes, errnum) > 0;
}

Failure unexpected(const Frame& frame) {
  if (frame.kind != Kind::failure) return fail("the guest's agent sent a message out of turn");
  const Fault fault = decode<Fault>(frame.payload).value_or(Fault{"the guest's agent failed"});
  // A lying agent could otherwise pass its failure off as the host's, such as a shortage of descriptors,
  // or choose the status that the pool answers with.
  return Failure(Error{.message = fault.message.substr(0, 2048),
                       .errnum = is_about_a_file(fault.errnum) ? fault.errnum : 0,
                       .kind = fault.kind == ErrorKind::no_such_user ? fault.kind : ErrorKind::internal});
}

Result<> ask(int socket, Kind kind, std::string_view payload, Deadline deadline) {
  TRY(send_frame(socket, kind, payload, deadline));
  const Frame answer = TRY(FrameReader().read(socket, deadline));
  if (answer.kind != Kind::done) return unexpected(answer);
  return {};
}

}  // namespace mayfly::agent
