// Building an image from a Dockerfile, and the tars that it copies from.

#include "lib/api/refusal.h"
#include "lib/policy/settings.h"
#include "pool/server/answer.h"
#include "rootfs/image_store.h"
#include "sandbox/build_policy.h"

namespace mayfly::pool {
namespace {

constexpr Duration longest_build = std::chrono::hours(6);

// Checks and pulls the images that the request names. The builder may use no others, since it knows nothing
// of ceilings or of tenants.
Result<> fetch_images(const Call& call, const BuildRequest& asked) {
  for (const auto& [name, image] : asked.images) {
    Spec base = asked.spec;
    base.image = TRY(api::blame_by_name("images", rootfs::canonical_name(image)));
    TRY(call.pool.allow(base));
    TRY(api::blame_by_name("images", call.pool.open_image(base.image, base.tenant)));
  }
  return {};
}

struct Reserved {
  Governor::Build build;
  Ledger::Room storage;
};

// A build writes without asking, so what it may write is counted against its tenant while it runs. It gets
// only a part of what is left, so that the tenant's sandboxes and other builds can go on.
Result<Reserved> bound_for_tenant(const Call& call, BuildRequest& asked,
                                  rootfs::dockerfile::Request& request) {
  Account& account = call.pool.ledger().account(call.tenant->name);
  const std::uint64_t disk =
      std::clamp(TRY(account.governor.disk_room()) / 2 / MiB * MiB, 8 * MiB, asked.spec.limits.disk);
  asked.settings.push_back({&setting_for("disk"), std::to_string(disk), "disk"});
  asked.settings.push_back({&setting_for("labels"), "tenant=" + call.tenant->name, "labels"});
  request.tenant = call.tenant->name;
  request.limit_name = "the tenant's share of image_quota and max_stored";
  request.max_bytes = std::min(request.max_bytes, account.storage.room() / 3);
  request.max_memory = call.ceilings().limits.memory;
  return Reserved{account.governor.add_build(disk), account.storage.reserve(request.max_bytes)};
}

}  // namespace

Result<> find_context(const Call& call) {
  TRY(call.blobs().context_path(call.item));
  return call.answer_empty();
}

Result<> put_context(const Call& call) {
  TRY(call.blobs().add_context(
      call.item, [&] { return call.client.read_chunk(after(std::chrono::minutes(1))); },
      call.upload_meter()));
  return call.answer_empty();
}

Result<> build_image(const Call& call) {
  Connection& client = call.client;
  BuildRequest asked = TRY(parse_build_request(TRY(client.read_body()), call.principal()));
  Spec& spec = asked.spec;
  rootfs::dockerfile::Request request{
      .name = fmt::format("{}{}/{}", rootfs::built_prefix, call.tenant ? spec.tenant : ".", asked.name),
      .dockerfile = asked.dockerfile,
      .no_cache = asked.no_cache,
      .only_images = asked.images};
  for (const auto& [name, context] : asked.contexts)
    request.tars[name] = TRY(api::blame_by_name("contexts", call.blobs().context_path(context)));
  // The ceilings allow every built image, so this checks the rest of the policy.
  spec.image = request.name;
  TRY(call.pool.allow(spec));
  TRY(fetch_images(call, asked));
  const auto room = TRY(call.pool.take_room(spec));
  std::uint64_t room_for_images =
      call.pool.images().limit_for(spec.tenant, call.pool.ledger().tenant_count());
  // A tenant cannot remove an image, so its images must not be able to fill its storage.
  if (call.tenant)
    room_for_images = std::min(room_for_images, call.pool.ledger().account(spec.tenant).storage.limit() / 2);
  request.max_bytes = room_for_images;
  const auto reserved = call.tenant ? TRY(bound_for_tenant(call, asked, request)) : Reserved();
  run_steps_under(request, asked.settings, spec, call.pool.install());
  if (call.tenant) request.runner.push_back(fmt::format("--cpu-weight={}", reserved.build.cpu_weight));

  const Fd left = TRY(make_event());
  const HangUpWatch watch(client, TRY(make_event()), [&] { signal_event(left.get()); });
  const WaitLimit limit{after(std::min(longest_build, call.ceilings().limits.timeout)), left.get()};
  const auto status = call.pool.images().build(request, room_for_images, limit, [&](std::string_view bytes) {
    add_event(client, output_event(Stream::errors, bytes));
    return client.flush(limit);
  });
  api::BuiltImage built;
  if (status == 0) built.image = request.name;
  add_event(client, join_fields(api::LastEvent(), built, describe_outcome(status.map([](int code) {
                                  return Outcome{Reason::exit, code};
                                }))));
  client.end_stream(after(std::chrono::minutes(1)));
  return {};
}

}  // namespace mayfly::pool
