//! The layers under a run's VMs: an image, then tools, then what setup made. Each is built once and cached.
//!
//! Only the commit that the user chose is ever set up for other runs. A commit of an agent's gets that
//! same layer if it needs the same, and otherwise one that serves its files alone.

mod build;
mod keys;
mod recipe;
mod stack;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::Result;
use git2::Oid;
use tokio::sync::OnceCell;
use yolo_protocol::message::Layer as Kind;

pub use self::build::ScriptFailed;
use self::recipe::Recipe;
pub use self::stack::Stack;
use super::boundary::Boundary;
use super::site::{Bay, Site};
use crate::config::{Script, Settings};
use crate::error::Problem;
use crate::event::Reporter;
use crate::image::layers::{DEFAULT_LIMIT, Key, Layer, Layers};
use crate::repo::{Quarantine, Survey};
use crate::text::shell_word;

/// A failure is kept too, so that sixteen attempts do not each try again.
type Outcome = OnceCell<Result<Stack, Result<ScriptFailed, Problem>>>;

pub struct Provisioner<'a> {
    site: &'a Site<'a>,
    boundary: &'a Boundary<'a>,
    layers: Layers,
    /// For the commit that the stage holds.
    base: Rc<Recipe>,
    /// For the commit that the user chose: the same, unless the run continues earlier work.
    fork: Rc<Recipe>,
    stacks: RefCell<HashMap<Key, Rc<Outcome>>>,
    builds: Cell<usize>,
}

/// A commit to set up, and how its files get into a VM.
#[derive(Clone, Copy)]
enum Subject<'a> {
    Base,
    Fork,
    Result(&'a Quarantine, Oid),
}

impl<'a> Provisioner<'a> {
    /// `surveys` are those of the base and, if it is another commit, the fork.
    pub fn new(site: &'a Site<'a>, boundary: &'a Boundary<'a>, surveys: (Survey, Option<Survey>)) -> Self {
        let (settings, reporter) = (&site.ground.settings, &site.context.reporter);
        let recipe = |survey| Rc::new(Recipe::new(survey, settings, &site.ground.repo.subfolder));
        let base = recipe(surveys.0);
        let fork = surveys.1.map_or(base.clone(), recipe);
        if let Some(summary) = &base.project.summary {
            let check = base.project.check.as_deref().filter(|_| settings.check.is_none());
            let advice =
                check.map(|check| format!("; to verify results, add: --check {}", shell_word(check)));
            reporter.info(format!("{summary}{}", advice.unwrap_or_default()));
        }
        base.project.notices.iter().for_each(|notice| reporter.notice(notice, None));
        let environment = &settings.environment;
        let layers = Layers::new(
            &site.context.host,
            environment.layer_cache.unwrap_or(DEFAULT_LIMIT),
            environment.fresh,
        );
        Self { site, boundary, layers, base, fork, stacks: RefCell::default(), builds: Cell::new(0) }
    }

    /// For the base, which an earlier agent may have left in no state to be set up. Every caller holds a slot.
    pub async fn for_base(&self) -> Result<Stack> {
        match self.stack(&self.base, Subject::Base, &self.site.context.reporter).await {
            Err(error) if error.is::<ScriptFailed>() && self.base.key != self.fork.key => {
                self.for_fork().await
            }
            stack => stack,
        }
        .map_err(ScriptFailed::into_problem)
    }

    pub async fn for_fork(&self) -> Result<Stack> {
        self.stack(&self.fork, Subject::Fork, &self.site.context.reporter).await
    }

    pub async fn for_result(
        &self,
        quarantine: &Quarantine,
        commit: Oid,
        reporter: &Reporter,
    ) -> Result<Stack> {
        let subfolder = &self.site.ground.repo.subfolder;
        let recipe = Recipe::new(quarantine.survey(commit, subfolder).await?, self.settings(), subfolder);
        match self.stack(&recipe, Subject::Result(quarantine, commit), reporter).await {
            Err(error) if matches!(error.downcast_ref(), Some(ScriptFailed { log: None, .. })) => {
                reporter.notice(
                    "the network is off, so the result is checked with the base's dependencies",
                    None,
                );
                self.for_fork().await
            }
            stack => stack,
        }
    }

    fn settings(&self) -> &Settings {
        &self.site.ground.settings
    }

    async fn stack(&self, recipe: &Recipe, subject: Subject<'_>, reporter: &Reporter) -> Result<Stack> {
        let (recipe, subject, key, reporter) = if recipe.key == self.fork.key {
            (self.fork.as_ref(), Subject::Fork, recipe.key.clone(), &self.site.context.reporter)
        } else {
            (recipe, subject, Key::of([recipe.key.as_bytes(), &recipe.listing.0]), reporter)
        };
        let outcome = self.stacks.borrow_mut().entry(key.clone()).or_default().clone();
        let assemble = async || {
            let builds = self.builds.get();
            let stack = Box::pin(self.assemble(recipe, subject, &key, reporter)).await;
            if self.builds.get() != builds {
                self.layers.evict(&Bay::layers_under_work(&self.site.context.host));
            }
            stack.map_err(|error| error.downcast_ref().cloned().ok_or(Problem::of(&error)))
        };
        match outcome.get_or_init(assemble).await.clone() {
            Ok(stack) => Ok(stack),
            Err(Ok(failed)) => Err(failed.into()),
            Err(Err(problem)) => Err(problem.into()),
        }
    }

    async fn assemble(
        &self,
        recipe: &Recipe,
        subject: Subject<'_>,
        key: &Key,
        reporter: &Reporter,
    ) -> Result<Stack> {
        let mut stack = Stack::default();
        if let Some(source) = self.settings().environment.image() {
            stack.push(Kind::Image, self.image(source, reporter).await?);
        }
        // Where the fork could be set up and this commit cannot, the commit is at fault, and nothing excuses that.
        let forks = match subject {
            Subject::Fork => None,
            _ => self.for_fork().await.ok(),
        };
        let is_optional = |kind, script: &Script| {
            script.is_derived && forks.as_ref().is_none_or(|forks| forks.get(kind).is_none())
        };
        let bare = stack.clone();
        if let Some(script) = &recipe.tools {
            let is_derived = self.settings().environment.packages.is_empty();
            let script = Script { is_derived, ..Script::derived(script.clone()) };
            let layer = self.tools(&script, &stack, reporter).await;
            match excuse(layer, is_optional(Kind::Tools, &script), "the toolchains", reporter)? {
                Some(layer) => stack.push(Kind::Tools, layer),
                None if recipe.setup.as_ref().is_none_or(|setup| setup.is_derived) => return Ok(bare),
                None => {}
            }
        }
        (stack.path, stack.env) = (recipe.project.path.clone(), recipe.project.env.clone());
        if let Some(script) = &recipe.setup {
            let layer = self.setup(script, recipe, subject, key, &stack, reporter).await;
            if let Some(layer) =
                excuse(layer, is_optional(Kind::Setup, script), "the project's dependencies", reporter)?
            {
                stack.push_setup(layer, &self.base.listing);
            }
        }
        let layers = [Kind::Tools, Kind::Setup].into_iter().filter_map(|kind| stack.get(kind));
        layers.flat_map(|layer| &layer.about.notices).for_each(|notice| reporter.notice(notice, None));
        Ok(stack)
    }
}

/// What nobody asked for must not stop a run. Its task may be to mend that very failure.
fn excuse(layer: Result<Layer>, is_optional: bool, what: &str, reporter: &Reporter) -> Result<Option<Layer>> {
    let error = match layer {
        Ok(layer) => return Ok(Some(layer)),
        Err(error) => error,
    };
    let Some(ScriptFailed { problem, log }) = error.downcast_ref() else { return Err(error) };
    if is_optional {
        let hint = problem
            .hint
            .clone()
            .unwrap_or("give your own command with --setup CMD, or install nothing with: --no-detect".into());
        reporter.notice(format!("{problem}, so the run goes on without {what}"), Some(hint));
        return Ok(None);
    }
    let hint = problem
        .hint
        .clone()
        .or(Some("its output is above, and nothing was cached; mend it, then try again".into()));
    Err(ScriptFailed { problem: Problem { hint, ..problem.clone() }, log: log.clone() }.into())
}
