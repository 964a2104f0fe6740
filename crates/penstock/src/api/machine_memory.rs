//! How much memory this process may use, where the system says.

use std::fs::read_to_string;
use std::path::Path;

/// The machine's memory, or the container's limit if that is lower. `None` off Linux.
pub(crate) fn limit_bytes() -> Option<u64> {
    let machine = read_to_string("/proc/meminfo").ok().and_then(|text| total_of(&text));
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    machine.into_iter().chain(group_limit(Path::new("/sys/fs/cgroup"), &groups)).min()
}

fn total_of(meminfo: &str) -> Option<u64> {
    let line = meminfo.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}

/// The lowest limit on any control group that holds this process, in version 1 or 2.
fn group_limit(root: &Path, groups: &str) -> Option<u64> {
    let lowest = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|it| it == "memory") => {
                (root.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        // With no limit, the file says `max`.
        let limit =
            |group: &Path| read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(path.trim_start_matches('/')).ancestors().filter_map(limit).min()
    };
    groups.lines().filter_map(lowest).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_a_process_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("pod/app/memory.max", "max\n"),
            ("pod/memory.max", "4096\n"),
            ("memory/memory.limit_in_bytes", "2048\n"),
        ] {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        assert_eq!(group_limit(root.path(), "0::/pod/app\n"), Some(4096));
        assert_eq!(group_limit(root.path(), "3:cpu:/x\n2:memory:/docker/abc\n"), Some(2048));
        assert_eq!(group_limit(root.path(), "0::/\n"), None);
        assert_eq!(total_of("MemTotal:  16 kB\nMemFree: 1 kB"), Some(16_384));
    }
}
