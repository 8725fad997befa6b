// The CLI's commands. Each takes the words after its name and returns the exit status.
#pragma once

#include "lib/program/arguments.h"

namespace mayfly::cli {

Result<int> run_command(const Words& words);
Result<int> image_command(const Words& words);
Result<int> emulate_command(const Words& words);
Result<int> log_command(const Words& words);
Result<int> stats_command(const Words& words);
Result<int> gc_command(const Words& words);
Result<int> doctor_command(const Words& words);
Result<int> mcp_command(const Words& words);
Result<int> serve_command(const Words& words);
Result<int> diff_command(const Words& words);
Result<int> apply_command(const Words& words);
Result<int> init_command(const Words& words);
Result<int> trust_command(const Words& words);

// These need a pool.
Result<int> shell_command(const Words& words);
Result<int> sh_program(const Words& words);  // all of mayfly-sh
Result<int> agent_command(const Words& words);
Result<int> agent_shell_command(const Words& words);
Result<int> agent_tool_command(const Words& words);
Result<int> create_command(const Words& words);
Result<int> exec_command(const Words& words);
Result<int> eval_command(const Words& words);
Result<int> ps_command(const Words& words);
Result<int> attach_command(const Words& words);
Result<int> kill_command(const Words& words);
Result<int> port_command(const Words& words);
Result<int> update_command(const Words& words);
Result<int> cp_command(const Words& words);
Result<int> refresh_command(const Words& words);
Result<int> sync_command(const Words& words);
Result<int> ls_command(const Words& words);
Result<int> rm_command(const Words& words);
Result<int> checkpoint_command(const Words& words);
Result<int> fork_command(const Words& words);
Result<int> pause_command(const Words& words);
Result<int> resume_command(const Words& words);

}  // namespace mayfly::cli
