//! The three trace formats, as they are published and as people save them.

use std::io::Write;

use crate::Folder;

const OPENB: &str = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time,deletion_time,scheduled_time
a,1000,1024,1,500,T4|T4,0,30,10
b,2000,0,0,0,,5,15,
c,1000,1024,2,1000,,5,25,5
";
const NODES: &str = "sn,cpu_milli,memory_mib,gpu,model\nn1,8000,8192,2,V100\nn2,8000,8192,1,T4\n";
const ALIBABA: &str = ",submit_time,duration,cpu,memory,instances_num\n0,10,20.5,0.5,0.25,4\n1,0,5,2.0,0.5,1\n";
const SWF: &str = "; a comment
1 0 -1 10 12 -1 -1 -1 -1 -1 -1 7 1 -1 -1 -1 -1 -1
2 4 -1 -1 4 -1 -1 -1 -1 -1 5 7 1 -1 -1 -1 -1 -1
3 5 -1 10 -1 -1 -1 8 -1 -1 -1 8 1 -1 -1 -1 -1 -1
";

fn run(format: &str, trace: impl AsRef<[u8]>) -> Result<omega_sim::Report, String> {
    let folder = Folder::new();
    folder.write("nodes", NODES);
    folder.write("trace", trace);
    let schedulers = "[{name: first-fit, perPod: 0}]";
    folder.run(&format!(
        "{{commitLatency: 0, nodes: [{{openb: nodes}}], schedulers: {schedulers}, workloads: [{{{format}: trace}}]}}"
    ))
}

fn gzipped(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_trace_gives_the_same_result_however_it_was_saved() {
    // Pods, the last start, the end, and the CPU seconds of all pods.
    for (format, trace, expected) in [
        ("openb", OPENB, (3.0, 0.0, 25.0, 60.0)),
        ("alibaba", ALIBABA, (5.0, 0.0, 30.5, 51.0)),
        ("swf", SWF, (3.0, 5.0, 20.0, 200.0)),
    ] {
        let plain = run(format, trace).unwrap();
        let (cell, seconds) = (plain.cases[0].cell, plain.cases[0].runs[0].seconds);
        assert_eq!(
            (cell.pods_placed, cell.start_max_s, seconds, (cell.cpu_utilisation * 16.0 * seconds).round()),
            expected,
            "{format}"
        );
        assert_eq!(
            plain.warnings.iter().filter(|it| it.contains("trace:3: jobs with no run time")).count(),
            usize::from(format == "swf")
        );
        let reversed = trace.lines().map(|line| Vec::from_iter(line.rsplit(',')).join(",") + "\n").collect();
        for saved in [
            trace.replace('\n', "\r\n"),
            format!("\u{feff}{trace}"),
            format!("\n{}", trace.replace('\n', "\n \n\n")),
            reversed,
        ] {
            assert_eq!(run(format, &saved).unwrap().to_csv(), plain.to_csv(), "{saved:?}");
            assert_eq!(run(format, gzipped(&saved)).unwrap().to_csv(), plain.to_csv(), "{saved:?}");
        }
    }
}

#[test]
fn a_bad_row_gives_its_line_and_field() {
    for (format, trace, start) in [
        ("openb", OPENB.replace("b,2000", "\nb,two").replace('\n', "\r\n"), "trace:4: cpu_milli: \"two\""),
        ("openb", OPENB.replace("2,1000", "2,500"), "trace:4: gpu_milli:"),
        ("openb", OPENB.replace("c,", "a,"), "trace:4: name: an earlier row"),
        ("openb", OPENB.replace("T4|T4", "T 4"), "trace:2: gpu_spec:"),
        ("openb", OPENB.replace(",15,", ",15"), "trace:3: scheduled_time: the row has 8 fields"),
        ("openb", OPENB.replace("creation_time", "created"), "trace:1: creation_time: there is no such column"),
        ("alibaba", ALIBABA.replace("0.25", "NaN"), "trace:2: memory:"),
        ("alibaba", ALIBABA.replace(",4", ",4.5"), "trace:2: instances_num:"),
        ("alibaba", ALIBABA.lines().next().unwrap().into(), "trace: it has no rows"),
        ("swf", SWF.replace("1 0 -1", "1 -1 -1"), "trace:2: submit time:"),
        ("swf", SWF.replace("10 12", "10 x"), "trace:2: processors allocated:"),
        ("swf", format!("{SWF}4 9"), "trace:5: wait time: the row has 2 fields"),
    ] {
        let error = run(format, &trace).map(drop).unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
    assert!(run("swf", &gzipped(SWF)[..30]).map(drop).unwrap_err().starts_with("trace: cannot be read"));
}
