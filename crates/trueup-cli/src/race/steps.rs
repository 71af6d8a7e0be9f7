//! `--step` and `--delete`, in the order in which they were typed.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

#[derive(Debug)]
pub struct Steps(pub Vec<Step>);

#[derive(Debug)]
pub enum Step {
    Apply(PathBuf),
    Delete(PathBuf),
}

impl clap::Args for Steps {
    fn augment_args(command: Command) -> Command {
        let files = |name: &'static str| {
            Arg::new(name)
                .long(name)
                .value_name("FILE")
                .value_parser(value_parser!(PathBuf))
                .action(ArgAction::Append)
        };
        let step =
            "Manifests to apply once the operator has gone quiet: a file or a folder. Repeatable";
        command.arg(files("step").help(step).required_unless_present_any(["replay", "delete"])).arg(
            files("delete")
                .help("Manifests to delete, as a step in order with the others. Repeatable"),
        )
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Steps {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let placed = |name, step: fn(PathBuf) -> Step| {
            let paths = matches.get_many::<PathBuf>(name).into_iter().flatten().cloned();
            matches.indices_of(name).into_iter().flatten().zip(paths.map(step))
        };
        let mut steps =
            Vec::from_iter(placed("step", Step::Apply).chain(placed("delete", Step::Delete)));
        steps.sort_by_key(|(index, _)| *index);
        Ok(Self(steps.into_iter().map(|(_, step)| step).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|steps| *self = steps)
    }
}
