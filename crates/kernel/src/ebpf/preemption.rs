//! Tells whether the kernel can preempt a task inside a security program.
//!
//! While one is preempted there, the kernel takes every other run of that `fmod_ret` program on the same
//! processor for recursion, and skips it. A skipped program refuses nothing.

use std::fs::read_to_string;

pub fn is_possible() -> bool {
    let read = |path: &str| read_to_string(path).unwrap_or_default();
    let release = read("/proc/sys/kernel/osrelease");
    Facts {
        version: &read("/proc/sys/kernel/version"),
        modes: &read("/sys/kernel/debug/sched/preempt"),
        command_line: &read("/proc/cmdline"),
        configuration: &read(&format!("/boot/config-{}", release.trim())),
    }
    .allow_preemption()
}

/// Each is empty if it cannot be read.
#[derive(Clone, Copy, Default)]
struct Facts<'a> {
    version: &'a str,
    /// With the one in use in brackets.
    modes: &'a str,
    command_line: &'a str,
    configuration: &'a str,
}

impl Facts<'_> {
    /// True unless they show otherwise.
    fn allow_preemption(&self) -> bool {
        if !self.version.contains("PREEMPT_DYNAMIC") {
            return self.version.is_empty() || self.version.contains("PREEMPT");
        }
        let is_safe = |mode: &str| matches!(mode, "none" | "voluntary");
        if let Some(mode) = self.modes.split(['(', ')']).nth(1) {
            return !is_safe(mode);
        }
        // The command line can only count against it, since newer kernels ignore the safe modes there.
        let mut chosen =
            self.command_line.split_whitespace().filter_map(|word| word.strip_prefix("preempt="));
        let is_safe_default = |line| matches!(line, "CONFIG_PREEMPT_NONE=y" | "CONFIG_PREEMPT_VOLUNTARY=y");
        !(chosen.all(is_safe) && self.configuration.lines().any(is_safe_default))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_counts_as_preemptible_unless_it_shows_otherwise() {
        let built = |version| Facts { version, ..Facts::default() };
        let unknown = built("#1 SMP PREEMPT_DYNAMIC Debian");
        let voluntary =
            Facts { configuration: "CONFIG_PREEMPT_VOLUNTARY=y\nCONFIG_PREEMPTION=y\n", ..unknown };
        let lazy =
            Facts { configuration: "# CONFIG_PREEMPT_NONE is not set\nCONFIG_PREEMPT_LAZY=y\n", ..unknown };
        let safe = [built("#1 SMP Ubuntu"), voluntary, Facts { modes: "none (voluntary) full", ..unknown }];
        let preemptible = [
            built(""),
            built("#1 SMP PREEMPT Fri"),
            built("#1 SMP PREEMPT_RT Debian"),
            unknown,
            lazy,
            Facts { command_line: "ro preempt=none", ..lazy },
            Facts { command_line: "ro preempt=full quiet", ..voluntary },
            Facts { modes: "none voluntary (full)", ..voluntary },
        ];
        assert_eq!(safe.map(|facts| facts.allow_preemption()), [false; 3]);
        assert_eq!(preemptible.map(|facts| facts.allow_preemption()), [true; 8]);
    }
}
