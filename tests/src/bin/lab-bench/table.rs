//! Takes samples in turns, so that a change in the machine's load hits everyone, and prints medians.

use std::process::{Command, Stdio};
use std::time::Instant;

/// Seconds. None when the command failed.
pub type Sample = Option<f64>;

pub fn wall_time(mut command: Command) -> Sample {
    let start = Instant::now();
    let status = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status().ok()?;
    status.success().then(|| start.elapsed().as_secs_f64())
}

/// What a worker says that it measured.
pub fn reported(mut command: Command) -> Sample {
    let output = command.stdin(Stdio::null()).output().ok()?;
    String::from_utf8(output.stdout).ok()?.lines().next_back()?.parse().ok()
}

pub fn quantile(mut samples: Vec<f64>, share: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() - 1) as f64 * share) as usize]
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..1e-3 => format!("{:.2} µs", seconds * 1e6),
        ..1.0 => format!("{:.2} ms", seconds * 1e3),
        _ => format!("{seconds:.2} s"),
    }
}

pub fn heading<'a>(title: &str, columns: impl IntoIterator<Item = &'a str>) {
    let columns: Vec<_> = columns.into_iter().collect();
    println!("\n| {title} | {} |\n|---{}|", columns.join(" | "), "|---".repeat(columns.len()));
}

/// One column for each of `columns`, with its ratio to the first. The first round only warms up.
pub fn row<Column: Copy>(title: &str, columns: &[Column], rounds: usize, sample: impl Fn(Column) -> Sample) {
    let mut samples: Vec<_> = columns.iter().map(|&column| sample(column).map(|_| Vec::new())).collect();
    for _ in 0..rounds {
        for (&column, taken) in columns.iter().zip(&mut samples) {
            *taken = taken.take().and_then(|earlier| Some([earlier, vec![sample(column)?]].concat()));
        }
    }
    let medians: Vec<_> = samples.into_iter().map(|taken| taken.map(|taken| quantile(taken, 0.5))).collect();
    let cell = |(index, median): (usize, &Sample)| match (*median, medians[0]) {
        (Some(median), Some(first)) if index > 0 => format!("{} ({:.2}x)", duration(median), median / first),
        (median, _) => median.map_or("did not run".into(), duration),
    };
    println!("| {title} | {} |", medians.iter().enumerate().map(cell).collect::<Vec<_>>().join(" | "));
}
