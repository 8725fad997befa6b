// Downloads and uploads. Both are streamed, so their size costs no memory.

#include "gateway/e2b/guest.h"
#include "gateway/e2b/uploads.h"
#include "lib/base/files.h"
#include "lib/base/text.h"

namespace mayfly::gateway::e2b {
namespace {

constexpr std::size_t max_files = 10'000;

Result<Json> put_file(const Guest& guest, const std::string& given, const NextBytes& next) {
  if (given.empty()) return fail(ErrorKind::invalid, "the upload names no path");
  const std::string path = guest.resolve(given);

  api::Request file =
      TRY(guest.pool.open(api::put_file(guest.id).with("path", path).with("user", guest.user), std::nullopt));
  for (std::string chunk; !(chunk = TRY(next())).empty();) TRY(file.send(chunk));
  TRY(file.send(""));
  TRY(file.read_json());
  return as_result({{"name", file_name(path)}, {"path", path}, {"type", "file"}});
}

}  // namespace

Result<> download(const Guest& guest, const std::string& path) {
  api::Request file = TRY(guest.open(api::get_file(guest.id).with("path", guest.resolve(path))));
  // A browser must not run a guest's file as a page of the gateway's.
  TRY(guest.client.start_stream(
      200, {{"Content-Type", "application/octet-stream"}, {"X-Content-Type-Options", "nosniff"}}));
  for (std::string chunk; !(chunk = TRY(file.read_chunk())).empty();) TRY(guest.client.send(chunk));
  return guest.client.end_stream();
}

Result<> upload(const Guest& guest, const std::string& path) {
  ServerConnection& client = guest.client;
  for (const HttpField& field : client.head().fields) {
    if (to_lower(field.name).starts_with("x-metadata-"))
      return fail(ErrorKind::invalid, "{}: files' metadata is not served", field.name);
  }
  NextBytes body = [&] { return client.read_chunk(); };
  const std::string encoding = to_lower(client.field("content-encoding"));
  if (encoding == "gzip") {
    body = gunzip(body);
  } else if (!encoding.empty() && encoding != "identity") {
    return fail(ErrorKind::invalid, "the only Content-Encoding is gzip");
  }
  const std::string_view type = client.field("content-type");
  if (!to_lower(type).starts_with("multipart/form-data"))
    return answer(client, 200, Json::array({TRY(put_file(guest, path, body))}));
  FormReader form = TRY(FormReader::open(type, body));
  Json written = Json::array();
  while (const auto name = TRY(form.next_file())) {
    if (written.size() == (path.empty() ? max_files : 1))
      return fail(ErrorKind::invalid, "a form has at most {} files, or one if the query has a path",
                  max_files);
    written.push_back(TRY(put_file(guest, path.empty() ? *name : path, [&] { return form.read(); })));
  }
  while (!TRY(body()).empty()) continue;
  return answer(client, 200, written);
}

}  // namespace mayfly::gateway::e2b
