#include "workspace/outcome.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "lib/base/error_kind.h"
#include "lib/base/text.h"

namespace mayfly {
namespace {

constexpr std::array outcome_names{"complete", "waiting", "conflict", "lost"};
constexpr std::array place_names{"none", "discarded", "applied", "in_folder", "kept", "on_server"};

template <typename Enum>
Enum named(const auto& names, const std::optional<std::string>& name, Enum otherwise) {
  const auto found = std::ranges::find(names, name.value_or(""));
  return found == names.end() ? otherwise : static_cast<Enum>(found - names.begin());
}

}  // namespace

const char* name_of(Writeback outcome) { return outcome_names.at(static_cast<std::size_t>(outcome)); }

std::string how_to_apply(const std::string& kept_folder) {
  return fmt::format("its changes are kept, and `mayfly apply {}` applies them", shell_quote(kept_folder));
}

std::string how_to_fetch(const std::string& sandbox) {
  return fmt::format(
      "its changes wait on the server: `mayfly sync {}` fetches them, with the state folder that the mounts "
      "were sent from",
      sandbox);
}

void Delivery::add(const Delivery& other) {
  outcome = std::max(outcome, other.outcome);
  if (other.place > place) std::tie(place, folder) = std::tie(other.place, other.folder);
}

void Delivery::write_to(Json& fields) const {
  fields["writeback"] = name_of(outcome);
  fields["changes"] = place_names.at(static_cast<std::size_t>(place));
  fields["changes_at"] = folder.empty() ? Json() : Json(folder);
}

Delivery Delivery::in(const Json& fields) {
  JsonObject object(fields);
  return {named(outcome_names, object.text("writeback"), Writeback::lost),
          named(place_names, object.text("changes"), ChangesPlace::none),
          object.text("changes_at").value_or("")};
}

Obstacle obstacle_of(const Error& error) {
  if (error.errnum == EMFILE) return Obstacle::interruption;
  return is_disk_fault(error) ? Obstacle::no_room : Obstacle::lasting;
}

WritebackReport WritebackReport::of_failure(std::string_view what, const Error& error) {
  return {{Writeback::lost}, {fmt::format("{}: {}", what, error.message)}, obstacle_of(error)};
}

void WritebackReport::add(const WritebackReport& other) {
  Delivery::add(other);
  notes.insert(notes.end(), other.notes.begin(), other.notes.end());
  obstacle = std::max(obstacle, other.obstacle);
  has_deferred |= other.has_deferred;
}

void WritebackReport::tell_of_deferred() {
  if (!has_deferred) return;
  outcome = std::max(outcome, Writeback::waiting);
  notes.emplace_back(
      "some changes wait in the sandbox, since git is at work or a program has their file open on the host; "
      "sync again");
}

Json WritebackReport::describe() const {
  Json fields{{"notes", notes}};
  write_to(fields);
  return fields;
}

Failure WritebackReport::refuse_to_end(std::string_view sandbox) const {
  const bool lacks_room = obstacle == Obstacle::no_room;
  return with_hint(fail(lacks_room ? ErrorKind::unavailable : ErrorKind::conflict,
                        "the sandbox {} still has the only copy of some changes, so it has not ended: {}",
                        sandbox, join(notes, "; ")),
                   fmt::format("{} and try again; `mayfly rm --abandon {}` destroys it with those changes",
                               lacks_room ? "free some space" : "mend that", sandbox));
}

}  // namespace mayfly
