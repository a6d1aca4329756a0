//! What this process has used.

use std::{fmt, fs};

use anyhow::{Context, Result};

pub struct Memory {
    /// The bytes in RAM. Those of a software GPU are among them.
    pub resident: usize,
    /// The bytes of executable mappings that come from no file.
    pub code: usize,
}

impl Memory {
    pub fn now() -> Result<Self> {
        let status = fs::read_to_string("/proc/self/status")?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
        let resident = line.context("no VmRSS")?.trim_end_matches("kB").trim().parse::<usize>()?;
        let mut code = 0;
        for line in fs::read_to_string("/proc/self/maps")?.lines() {
            if let [range, "r-xp" | "rwxp", _, _, _] = Vec::from_iter(line.split_whitespace())[..] {
                let (start, end) = range.split_once('-').context("no range")?;
                code += usize::from_str_radix(end, 16)? - usize::from_str_radix(start, 16)?;
            }
        }
        Ok(Self { resident: resident << 10, code })
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [resident, code] = [self.resident, self.code].map(|bytes| bytes as f64 / 1e6);
        write!(f, "{resident:.1} MB resident, {code:.1} MB of generated code")
    }
}

/// The seconds that processors have spent on this process, which other programs do not affect.
pub fn processor_seconds() -> Result<f64> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let times = stat.rsplit_once(')').context("no name")?.1.split_whitespace().skip(11).take(2);
    Ok(times.map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
}
