// Finds the changes that would overwrite what the host did meanwhile.
#pragma once

#include "writeback/staging.h"

namespace mayfly::writeback {

// Marks such changes as conflicts, each with the rest of its git folder, and records in `on_host` what the
// host has at each path. Files are compared by content, so no trick of timestamps hides an edit. A host file
// whose present content was uploaded to the guest is no conflict: the task has built on it.
void hold_conflicts(int root, const Baseline& baseline, const Job& job, Changes& changes);

// The same for changes that were checked once, and of which an interrupted write-back may have made
// any part. It also checks that their staged content has survived; given -1 for `root`, only that.
void hold_conflicts_again(int root, int staging, Changes& changes);

// The same for a review folder, whose files the user may edit between one write-back and the next.
void hold_against_review(const Job& job, int review, Changes& changes);

// A git folder applies wholly or not at all: what is in conflict or lost takes the rest of it along.
void hold_whole_git_folders(Changes& changes);

// Whether the entry looks as it did. Not by ctime, which moves when another name of the file is replaced,
// and not by inode, since an emulated host numbers those in its own way.
bool is_untouched(const Status& was, const Status& now);

}  // namespace mayfly::writeback
