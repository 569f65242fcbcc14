//! All that comes before a run: its network, image and credential, its settings, its volumes, and then its supervisor.

use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{fs, io};

use omega_api::model::ImagePullPolicy;
use omega_core::POD_CONFIG_PATH;
use omega_images::{Image, PullPolicy};
use tokio::process::{Child, Command};

use super::data_folder::PodFolder;
use super::{Event, Machine, pod_cgroup, volumes, warn_on_error};
use crate::cgroup::Limits;
use crate::container::{ContainerEdits, Mount, Plan, Variable, find_runc, uncovered_volumes};
use crate::files::{Survive, remove_tree, write_file};
use crate::gpus::{Inventory, NVIDIA_VARIABLE};
use crate::node::{UNENFORCED_LIMITS_HINT, machine_memory_bytes};
use crate::options::host_name;
use crate::pod::{PodKey, Run, RunState};
use crate::run_folder::{Exit, RunFolder, RunSpec};
use crate::time::Time;
use crate::workload::{CONFIG_ERROR, Container, Reader, Sandbox, Security, WaitingReason, Workload, stop_signal};

pub const PULL_ERROR: &str = "ErrImagePull";
const MOUNT_ERROR: &str = "FailedMount";
const CREATE_ERROR: &str = "CreateContainerError";
pub const CREDENTIAL_FILE: &str = "credential";

/// Why a run has not begun.
pub struct StartError {
    pub waiting_reason: WaitingReason,
    /// Whether a later attempt could succeed without any change in the cell.
    pub may_pass: bool,
}

fn start_error<E: ToString>(reason: &'static str) -> impl Fn(E) -> StartError {
    move |problem| StartError { waiting_reason: WaitingReason::new(reason, problem), may_pass: reason != CONFIG_ERROR }
}

/// What has been fetched for a run: its image, and its pod's credential.
#[derive(Default)]
pub struct Fetched {
    pub image: Image,
    credential: Option<String>,
}

/// What this node gives a run.
struct NodeInputs {
    /// The path of runc, or `None` for a host process.
    runc: Option<PathBuf>,
    credential: Option<PathBuf>,
    network: Option<PathBuf>,
    name_server: Option<Ipv4Addr>,
    /// What the run's GPUs add. For a host process, those are only variables.
    edits: ContainerEdits,
}

impl Machine {
    /// Starts a run of the container at `index`. Returns `None` if its network, image or credential has to arrive
    /// first.
    pub(super) fn start(
        &mut self,
        key: &PodKey,
        index: usize,
        mut run: Run,
        reader: Reader,
    ) -> Result<Option<Run>, StartError> {
        let (container, pod_folder) = (&reader.workload.containers[index], self.data.pod(key));
        let runc = container.has_image().then(|| find_runc(&self.settings.runc, self.cgroups.root.is_some()));
        let runc = runc.transpose().map_err(start_error("RuntimeUnavailable"))?;
        self.check_limits(reader.workload)?;
        if reader.workload.identity.sandbox == Sandbox::Awaited {
            reader.workload.check_host_ports().map_err(start_error(CONFIG_ERROR))?;
            return self.attach(key).map(|()| None);
        }
        if !pod_folder.has_record() || self.sandboxes.unsaved.contains(key) {
            pod_folder.save(&self.pods[key].record).map_err(start_error(CREATE_ERROR))?;
            self.sandboxes.unsaved.remove(key);
        }
        let name_server = if container.has_image() { self.sandboxes.name_server(reader.workload)? } else { None };
        let credential = pod_folder.memory().join(CREDENTIAL_FILE);
        let lacks_credential = reader.workload.has_account() && !credential.exists();
        let fetched = match self.fetched.remove(&(key.clone(), index)) {
            Some(fetched) => fetched,
            None if container.has_image() || lacks_credential => {
                self.fetch(key, index, reader, lacks_credential, run.attempt > 0);
                return Ok(None);
            }
            None => Fetched::default(),
        };
        if let Some(text) = &fetched.credential {
            // The file's folder keeps it from the node's other users. The file is readable by all, as the pod may run
            // as anybody.
            let save =
                pod_folder.make_memory().and_then(|()| write_file(&credential, text.as_bytes(), Survive::ProcessCrash));
            save.and_then(|()| fs::set_permissions(&credential, fs::Permissions::from_mode(0o444)))
                .map_err(start_error(CREATE_ERROR))?;
        }
        let credential = Some(credential).filter(|path| reader.workload.has_account() && path.exists());
        if credential.is_some() {
            self.relay_store(key);
        }
        let edits = self.gpu_edits(reader.workload, index).map_err(start_error(CREATE_ERROR))?;
        let inputs = NodeInputs { runc, credential, network: self.sandboxes.path(reader.workload), name_server, edits };
        let mut spec = describe(reader, container, &pod_folder, &fetched.image, inputs)?;
        spec.streak = run.streak;
        self.confine(key, &format!("run-{index}-{}", run.attempt), &mut spec).map_err(start_error(CREATE_ERROR))?;

        // Only the run before this one is kept, for its log.
        for old in pod_folder.attempts(index).into_iter().filter(|old| old + 1 < run.attempt) {
            warn_on_error("remove an old log", remove_tree(pod_folder.run(index, old).path()));
        }
        let folder = pod_folder.run(index, run.attempt);
        let streams = folder.create(&spec).and_then(|control| Ok((control, folder.create_error_log()?)));
        let streams = streams.inspect_err(|_| drop(remove_tree(folder.path()))).map_err(start_error(CREATE_ERROR))?;
        tracing::debug!(pod = reader.workload.name(), container = container.name, "starting a container");
        match self.spawn_supervisor(&folder, streams) {
            Ok(child) => self.watch(key, index, reader.workload, folder, Some(child)),
            Err(error) => run.state = RunState::Ended(Exit::start_error(error.to_string(), Time::now())),
        }
        Ok(Some(Run { image: spec.container.map(|plan| plan.image), ..run }))
    }

    /// Refuses a pod with limits that this node cannot enforce. The node's taint keeps such pods away, but a pod may
    /// tolerate every taint.
    fn check_limits(&self, workload: &Workload) -> Result<(), StartError> {
        if self.cgroups.enforces_limits() || self.settings.allow_unenforced_limits || !workload.has_limits() {
            return Ok(());
        }
        let why = format!("{}. {UNENFORCED_LIMITS_HINT}", self.cgroups.shortfall.as_deref().unwrap_or_default());
        Err(StartError { waiting_reason: WaitingReason::new("LimitsNotEnforced", why), may_pass: false })
    }

    fn gpu_edits(&self, workload: &Workload, index: usize) -> Result<ContainerEdits, String> {
        let Some((resource, numbers)) = workload.gpus_of(index) else { return Ok(ContainerEdits::default()) };
        let inventory = Inventory::discover(&self.settings.cdi_folders, self.data.path());
        if workload.containers[index].has_image() {
            return inventory.container_edits(resource, numbers);
        }
        Ok(ContainerEdits { env: inventory.host_variables(resource, numbers)?, ..ContainerEdits::default() })
    }

    fn fetch(&mut self, key: &PodKey, index: usize, reader: Reader, wants_credential: bool, is_restart: bool) {
        let (spec, (logins, left_out)) = (&reader.workload.containers[index].spec, reader.logins());
        let (images, reference, policy) =
            (self.images.clone(), spec.image.clone(), spec.image_pull_policy.map(pull_policy));
        let credential = wants_credential.then(|| (self.settings.credentials)(reader.workload.identity.uid));
        let previous = self.pods[key].containers[index].current.as_ref().and_then(|run| run.image.clone());
        let fetch = async move {
            let mut fetched = Fetched::default();
            if !reference.is_empty() {
                fetched.image = images
                    .ensure_with_previous(&reference, policy, &logins, previous.as_deref())
                    .await
                    .map_err(|error| StartError {
                        waiting_reason: WaitingReason::new(error.reason, error.message + &left_out),
                        may_pass: error.may_pass,
                    })?;
            }
            if let Some(credential) = credential {
                let explain = |error| format!("cannot get its service account's credential: {error}");
                // The container ran without a credential before, and a restart must not depend on the store.
                let answer = credential.await.or_else(|error| if is_restart { Ok(None) } else { Err(error) });
                fetched.credential = answer.map_err(explain).map_err(start_error(CREATE_ERROR))?;
            }
            Ok(fetched)
        };
        let (events, pod) = (self.event_sender.clone(), key.clone());
        let task = self
            .tasks
            .spawn(async move { drop(events.send((pod, index, Event::Fetched(Box::new(fetch.await)))).await) });
        self.fetches.insert((key.clone(), index), task);
    }

    /// Gives the run a cgroup below its pod's, and the limits that this node adds.
    fn confine(&mut self, key: &PodKey, name: &str, spec: &mut RunSpec) -> io::Result<()> {
        self.cgroups.renew(&self.data.agent_name())?;
        spec.supervisor_cgroup = self.cgroups.supervisors();
        // v1 refuses a quota above that of a cgroup further up.
        let ceiling = self.cgroups.ceiling.cpu_millis.unwrap_or(u64::MAX);
        let parent = self.cgroups.root.as_ref().map(|root| pod_cgroup(root, key));
        if let Some(parent) = &parent {
            let workload = &self.pods[key].record.workload;
            // An overcommit pod gets the least weight, so it runs only on CPU that nobody else wants.
            let cpu_request_millis = if workload.identity.borrows { 0 } else { workload.requests.get("cpu") };
            let memory_bytes = workload.memory_limit();
            let cpu_limit_millis = workload.spec.limit("cpu").map(|millis| millis.min(ceiling));
            parent.create_parent()?;
            parent.limit(&Limits { cpu_request_millis, cpu_limit_millis, memory_bytes, processes: None })?;
        }
        spec.cgroup = parent.map(|parent| parent.child(name));
        spec.limits.processes = Some(self.settings.max_processes);
        spec.limits.cpu_limit_millis = spec.limits.cpu_limit_millis.map(|millis| millis.min(ceiling));
        Ok(())
    }

    fn spawn_supervisor(&self, folder: &RunFolder, (control, error_log): (fs::File, fs::File)) -> io::Result<Child> {
        let [program, args @ ..] = &self.settings.supervisor[..] else {
            return Err(io::Error::other("the agent has no command that starts a supervisor"));
        };
        let mut command = Command::new(program);
        command.args(args).arg(folder.path()).stdin(control).stdout(Stdio::null()).stderr(error_log);
        // In a process group of its own, the supervisor does not get a Ctrl-C from the agent's terminal.
        command.process_group(0);
        command.spawn().map_err(|error| io::Error::other(format!("cannot start the supervisor {program:?}: {error}")))
    }
}

/// Builds the spec of a run, except for its cgroup, and makes the volumes that the run mounts.
fn describe(
    reader: Reader,
    container: &Container,
    pod: &PodFolder,
    image: &Image,
    inputs: NodeInputs,
) -> Result<RunSpec, StartError> {
    let (workload, text) = (reader.workload, |path: &Path| path.to_string_lossy().into_owned());
    let NodeInputs { runc, credential, network, name_server, edits } = inputs;
    let hostname = if workload.spec.host_network { host_name() } else { workload.hostname() };
    let mut given = Vec::from_iter(workload.spec.host_network.then(|| ("HOSTNAME".into(), hostname.clone())));
    let of_gpus = edits.env.iter().map(|Variable { name, value }| (name.clone(), value.clone()));
    given.extend(of_gpus);
    if runc.is_none() {
        given.push(("HOME".into(), text(&pod.home())));
        given.extend(credential.as_deref().map(|path| ("OMEGA_CONFIG".into(), text(path))));
    }
    let mut process = reader.process(container, image, given).map_err(start_error(CONFIG_ERROR))?;
    let stop_signal = stop_signal(container, image).map_err(start_error(CONFIG_ERROR))?;
    let plan = match runc {
        None => {
            process.working_dir = pod.home().join(process.working_dir);
            None
        }
        Some(runc) => {
            process.env.entry(NVIDIA_VARIABLE.into()).and_modify(|it| *it = "void".into());
            let security = Security::of(&workload.spec.security_context, &container.spec.security_context, image);
            let security = security.map_err(start_error(CONFIG_ERROR))?;
            let mounts = mounts(reader, container, pod, credential)?;
            let volumes = if security.has_read_only_root { &image.volumes[..] } else { &[] };
            Some(Plan {
                runc,
                image: image.id.clone(),
                layers: image.layers.clone(),
                image_volumes: uncovered_volumes(volumes, &mounts),
                mounts,
                devices: Vec::from_iter(security.is_privileged.then(|| "/dev".into())),
                security,
                edits,
                hostname,
                hosts: workload.hosts(fs::read_to_string("/etc/hosts").ok().as_deref()),
                resolver: workload.resolver(&fs::read_to_string("/etc/resolv.conf").unwrap_or_default(), name_server),
                network,
                shares_pids: workload.spec.host_pid,
                shares_ipc: workload.spec.host_ipc,
            })
        }
    };
    let limits = container.limits.clone();
    Ok(RunSpec {
        process,
        container: plan,
        stop_signal,
        cgroup: None,
        supervisor_cgroup: None,
        limits,
        grace: workload.grace,
        is_expendable: workload.identity.borrows,
        oom_score: workload.oom_score(container, machine_memory_bytes()),
        streak: 0,
    })
}

fn mounts(
    reader: Reader,
    container: &Container,
    pod: &PodFolder,
    credential: Option<PathBuf>,
) -> Result<Vec<Mount>, StartError> {
    let (spec, mut mounts, mut projected) = (&reader.workload.spec, Vec::new(), Vec::new());
    let sub_paths = reader.sub_paths(container).map_err(start_error(CONFIG_ERROR))?;
    for (mount, mut sub_path) in container.spec.volume_mounts.iter().zip(sub_paths) {
        let found = spec.volumes.iter().enumerate().find(|(_, volume)| volume.name == mount.name);
        let (index, volume) =
            found.ok_or(format!("the pod has no volume {:?}", mount.name)).map_err(start_error(CONFIG_ERROR))?;
        let source = volumes::prepare(reader, pod, index, volume).map_err(|it| format!("volume {}: {it}", volume.name));
        let mut source = source.map_err(start_error(MOUNT_ERROR))?;
        // Whether the volume is a claim that is itself read-only, whatever the mount says.
        let is_claimed_so = volumes::is_claimed_read_only(reader, volume);
        volumes::check_sub_path(reader, volume, &source, &sub_path).map_err(start_error(MOUNT_ERROR))?;
        if volume.holds_files() {
            projected.push(mounts.len());
            // As in Kubernetes, a missing `subPath` gets an empty folder. That is outside the volume, or it would be in
            // the way of a key that comes later.
            if !source.join(&sub_path).exists() {
                (source, sub_path) = (source.with_extension("empty"), PathBuf::new());
                volumes::make_writable(&source, None).map_err(start_error(MOUNT_ERROR))?;
            }
        }
        mounts.push(Mount {
            source,
            sub_path,
            destination: Path::new("/").join(&mount.mount_path),
            is_read_only: mount.read_only || is_claimed_so || volume.holds_files(),
            // A dataset may have further disks mounted below its path. Those must be read-only too, since nothing else
            // keeps a team from writing to them.
            is_recursively_read_only: is_claimed_so,
        });
    }
    let own_memory = || pod.memory_volume("shm", reader.workload.shared_memory_bytes(), volumes::WRITABLE);
    let shared_memory =
        if spec.host_ipc { "/dev/shm".into() } else { own_memory().map_err(start_error(MOUNT_ERROR))? };
    let standard = [(Some(shared_memory), "/dev/shm", false), (credential, POD_CONFIG_PATH, true)];
    for (source, destination, is_read_only) in standard {
        if let Some(source) = source.filter(|_| mounts.iter().all(|mount| mount.destination != Path::new(destination)))
        {
            mounts.push(Mount::whole(source, destination.into(), is_read_only));
        }
    }
    for outer in projected.into_iter().map(|index| &mounts[index]) {
        let mut inner = mounts.iter().filter(|inner| inner.destination != outer.destination);
        inner.try_for_each(|inner| volumes::make_mount_point(outer, inner)).map_err(start_error(MOUNT_ERROR))?;
    }
    Ok(mounts)
}

fn pull_policy(policy: ImagePullPolicy) -> PullPolicy {
    match policy {
        ImagePullPolicy::Always => PullPolicy::Always,
        ImagePullPolicy::IfNotPresent => PullPolicy::IfNotPresent,
        ImagePullPolicy::Never => PullPolicy::Never,
    }
}
