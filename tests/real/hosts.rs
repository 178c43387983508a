//! A run, NATS and three workers, each in a network namespace of its own. Making those takes root.

use rustix::process::Signal;

use crate::cluster::*;
use crate::network::{HUB, Network};
use crate::rig::Rig;
use crate::support::*;

#[test]
fn sixty_tasks_land_exactly_once_through_a_kill_a_partition_and_a_restart_of_nats() {
    let network = Network::new(&["run", "killed", "cut", "real"]);
    let mut cluster =
        network.on(HUB, || Cluster::with("192.0.2.1", "jetstream { store_dir: store }"));
    // While `hold-WORKER` exists, that worker's tasks stay in their turns.
    cluster.script(&shell("echo $TASK >> $TASK.txt; if [ -e $NOTES/hold-$WORKER ]; then touch $NOTES/held-$WORKER; fi; while [ -e $NOTES/hold-$WORKER ]; do sleep 0.05; done"));
    let task = |number: usize| {
        let needs = if number >= 8 { format!("needs = 't{}'", number - 8) } else { String::new() };
        let agent = if number % 12 == 5 { "claude" } else { "far" };
        format!(
            "[tasks.t{number}]\nagent = '{agent}'\nprompt = '@model run echo t{number} >> t{number}.txt'\noutputs = 't{number}.txt'\nretries = 0\n{needs}\n"
        )
    };
    cluster.write("plan.toml", &(0..60).map(task).collect::<String>());

    let flags = ["--heartbeat", "2s", "-j2"];
    let killed = network.on("killed", || cluster.worker("killed", &flags));
    let mut cut = network.on("cut", || cluster.worker("cut", &flags));
    let (_rig, real) = network.on("real", || {
        let rig = Rig::new();
        let script = cluster.top.join("script.toml");
        let notes = &cluster.notes;
        rig.agents(&format!("[agents.claude]\n[agents.far]\npreset = 'scripted'\nscript = {script:?}\nenv = {{ NOTES = {notes:?}, WORKER = 'real' }}\nwritable = {notes:?}"));
        let mut worker = rig.launch(&[&["worker", "--nats", &cluster.url, "--name", "real", "--agents", "../agents.toml"][..], &flags].concat());
        worker.await_text(" offers ");
        (rig, worker)
    });
    let arguments = ["run", "plan.toml", "--id", "r", "--json", "--nats", &cluster.url];
    let mut run = network.on("run", || cluster.spawn(cluster.command(BINARY).args(arguments)));
    let landed = |run: &Running| run.stdout().matches("\"task_landed\"").count();
    let hold = |cluster: &Cluster, worker: &str| {
        cluster.leave_note(&format!("hold-{worker}"));
        cluster.await_note(&format!("held-{worker}"));
    };
    let release = |cluster: &Cluster, worker: &str| {
        std::fs::remove_file(cluster.notes.join(format!("hold-{worker}"))).unwrap()
    };

    wait_until("the first landings", || landed(&run) >= 3);
    hold(&cluster, "killed");
    hold(&cluster, "cut");
    killed.process.signal(Signal::KILL);
    network.plug("cut", "down");
    hold(&cluster, "real");
    cut.process.await_text("Its run can fetch the work");
    run.await_text("worker killed is no longer heard");
    run.await_text("worker cut is no longer heard");
    release(&cluster, "cut");
    network.plug("cut", "up");
    run.await_text("It will not land");

    release(&cluster, "real");
    let before = landed(&run);
    wait_until("more landings", || landed(&run) >= before + 3);
    cluster.kill_server();
    assert!(landed(&run) < 60);
    network.on(HUB, || cluster.start_server());
    wait_until("half of the plan", || landed(&run) >= 40);
    let output = run.finish().expect(0);

    let mut tasks = cluster.landed_tasks();
    let mut expected = Vec::from_iter((0..60).map(|number| format!("t{number}")));
    tasks.sort();
    expected.sort();
    assert_eq!(tasks, expected);
    assert_eq!(
        (cluster.task("t5")["agent"].as_str(), cluster.task("t5")["worker"].as_str()),
        (Some("claude"), Some("real"))
    );
    assert!(
        tasks
            .iter()
            .all(|task| cluster.landed(&format!("{task}.txt")).lines().all(|line| line == task))
    );
    assert_eq!(output.events("task_landed").len(), 60);

    cut.stop();
    real.signal(Signal::TERM);
    real.finish().expect(0);
    assert_eq!(killed.machine.processes(), []);
    assert_eq!(network.on(HUB, || cluster.streams()), [""; 0]);
}
