// A sample holds only the structures that it happened to need, so this checks the names in all of them.

#include "lib/store/formats.h"
#include "sandbox/checkpoint/record.h"
#include "sandbox/mounts/live_marks.h"
#include "sandbox/mounts/waiting_changes.h"
#include "tests/unit/checks.h"
#include "workspace/intent_record.h"
#include "workspace/review/provenance.h"
#include "workspace/saved.h"
#include "writeback/journal.h"

namespace mayfly {
namespace {

template <typename... Stored>
void check_released_fields() {
  const std::string released = "\n" + must(read_file(FIXTURES "/stored-fields.txt"));
  const auto check_one = [&](const wire::FieldList& list, const Error& error) {
    INFO("the structure '", list.label,
         "' must keep its label, and each field that stored-fields.txt gives it");
    CHECK(released.find(fmt::format("\n{}: ", list.label)) != std::string::npos);
    CHECK(error.errnum != EPROTO);
  };
  // A record without values is damaged, unless its reader first meets a field that it does not know.
  (check_one(Stored::field_list, stored::decode_body<Stored>({released, ""}, "it").error()), ...);
}

TEST_CASE("no stored structure has lost or renamed a field") {
  check_released_fields<
      ChangesHeader, Delivery, Extent, LiveMark, checkpoint::Contents, checkpoint::Layers, checkpoint::Record,
      checkpoint::SavedCommand, checkpoint::SavedImage, checkpoint::StoredFile, rootfs::DiskMap,
      workspace::Change, workspace::Generation, workspace::GuardedInCommit, workspace::GuestHistory,
      workspace::IntentFacts, workspace::Manifest, workspace::Mount, workspace::MountPoint,
      workspace::MountRecord, workspace::Node, workspace::Progress, workspace::Provenance,
      workspace::RefreshedGuards, workspace::SavedMount, workspace::SavedReads, workspace::SavedSentDisk,
      workspace::SavedWorkspace, RoundMemory, agent::Activity, workspace::SentBase, workspace::SentSettings,
      workspace::UploadedFile, workspace::Withheld, writeback::GuardFindings, writeback::Plan>();
}

}  // namespace
}  // namespace mayfly
