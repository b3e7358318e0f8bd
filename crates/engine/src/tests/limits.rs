use std::panic::catch_unwind;
use std::sync::Barrier;

use quantize_base::limits::{Cancel, Limits};

use crate::{Plan, map_samples};

const ENDLESS: &str = "func.func @main() -> tensor<i1> {
    %go = stablehlo.constant dense<true> : tensor<i1>
    %end = stablehlo.while(%flag = %go) : tensor<i1>
      cond { stablehlo.return %flag : tensor<i1> } do { stablehlo.return %flag : tensor<i1> }
    return %end : tensor<i1>
}";

fn endless_plan() -> Plan {
    let module = quantize_syntax::parse(ENDLESS.as_bytes()).unwrap();
    Plan::new(&module, &module.functions[0], &[]).unwrap()
}

#[test]
fn jobs_that_run_at_once_keep_their_own_limits_and_threads() {
    let (plan, both_running) = (endless_plan(), Barrier::new(2));
    let job = |threads: usize, most_loop_trips: usize| {
        let outcome = Limits { most_loop_trips, ..Limits::default() }.run(threads, &Cancel::default(), || {
            both_running.wait();
            Ok(rayon::broadcast(|_| plan.run(&[]).unwrap_err()))
        });
        let errors = outcome.unwrap();
        assert_eq!(errors.len(), threads);
        assert!(errors.iter().all(|error| error.message().contains(&format!("after {most_loop_trips} trips"))));
    };
    std::thread::scope(|scope| {
        scope.spawn(|| job(1, 5));
        scope.spawn(|| job(3, 9));
    });
}

#[test]
fn cancelling_ends_a_loop() {
    let (plan, cancel, running) = (endless_plan(), Cancel::default(), Barrier::new(2));
    let unlimited = Limits { most_loop_trips: usize::MAX, ..Limits::default() };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            running.wait();
            cancel.cancel();
        });
        let outcome = unlimited.run(2, &cancel, || {
            running.wait();
            plan.run(&[])
        });
        assert_eq!(outcome.unwrap_err().message(), "the job was cancelled");
    });
}

#[test]
fn a_panic_in_one_sample_reaches_the_caller() {
    for is_in_consumer in [false, true] {
        let work = |index: usize| {
            assert!(index != 5 || is_in_consumer);
            Ok(index)
        };
        let consume = |index: usize, _| {
            assert!(index != 5);
            Ok(())
        };
        let job = || Limits::default().run(3, &Cancel::default(), || map_samples(50, work, consume));
        assert!(catch_unwind(job).is_err());
    }
}
