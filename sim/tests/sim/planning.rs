//! `batch` against EASY backfilling, on the first weeks of a real log. `docs/studies.md` has the whole logs.

use omega_skip::shared;

use crate::Folder;

#[test]
fn batch_beats_easy_on_the_start_of_a_real_log() {
    let Some(log) = shared("traces/swf/KTH-SP2.easy.swf.gz") else { return };
    let text = std::io::read_to_string(flate2::read::GzDecoder::new(std::fs::File::open(log).unwrap())).unwrap();
    let number = |row: &&str| row.split_whitespace().next().and_then(|word| word.parse::<u32>().ok());
    let folder = Folder::new();
    folder.write("log", Vec::from_iter(text.lines().filter(|row| number(row).is_some_and(|it| it <= 2500))).join("\n"));
    let [batch, easy] = ["batch", "easy"].map(|policy| {
        let scenario = format!(
            "{{commitLatency: 0, nodes: [{{resources: {{cpu: 100, pods: 100}}}}],
              schedulers: [{{name: {policy}, perPod: 0}}], workloads: [{{swf: log}}]}}"
        );
        folder.run(&scenario).unwrap().cases[0].cell
    });
    assert_eq!(batch.jobs_placed, batch.jobs);
    let ratios = [
        batch.start_mean_s / easy.start_mean_s,
        batch.slowdown_mean / easy.slowdown_mean,
        batch.start_max_s / easy.start_max_s,
    ];
    assert!(ratios[0] < 0.85 && ratios[1] < 0.7 && ratios[2] < 2.5, "{ratios:?}");
}
