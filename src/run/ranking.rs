//! Putting a run's attempts in order, and saying why.

use super::record::{Attempt, Report, Status};
use crate::text::{count, names};

struct Criterion {
    /// Lower is better.
    cost: fn(&Attempt) -> u64,
    /// What the best attempt has over one that this decides against.
    merit: &'static str,
    fault: fn(&Attempt) -> String,
}

/// The first that differs decides.
const CRITERIA: [Criterion; 7] = [
    Criterion {
        cost: |attempt| if attempt.removed { 2 } else { (!attempt.changed).into() },
        merit: "made a change",
        fault: |attempt| match attempt.status {
            _ if attempt.removed => "was removed".into(),
            Status::Done => "changed nothing".into(),
            _ => "gave no result".into(),
        },
    },
    Criterion {
        cost: |attempt| (!attempt.passed()).into(),
        merit: "passed the check",
        fault: |attempt| match (&attempt.check, attempt.status) {
            (Some(verdict), _) if verdict.status != Status::Error => "failed the check".into(),
            (_, Status::Done) => "was not checked".into(),
            _ => unfinished(attempt),
        },
    },
    Criterion {
        cost: |attempt| match attempt.status {
            Status::TimedOut | Status::OverBudget => 2,
            status => (status != Status::Done && !attempt.passed()).into(),
        },
        merit: "got further",
        fault: unfinished,
    },
    Criterion {
        cost: |attempt| (!attempt.inspection.changed_tests.is_empty()).into(),
        merit: "left the existing tests alone",
        fault: |attempt| format!("changed existing tests: {}", names(&attempt.inspection.changed_tests)),
    },
    Criterion {
        cost: |attempt| attempt.inspection.flags.len() as u64,
        merit: "has fewer risk flags",
        fault: |attempt| format!("has {}", count(attempt.inspection.flags.len(), "risk flag")),
    },
    Criterion {
        cost: |attempt| (attempt.status != Status::Done).into(),
        merit: "finished",
        fault: unfinished,
    },
    Criterion {
        cost: |attempt| attempt.inspection.size,
        merit: "is the smaller change",
        fault: |attempt| {
            format!("is larger: {} without added tests", count(attempt.inspection.size as usize, "line"))
        },
    },
];

fn unfinished(attempt: &Attempt) -> String {
    format!("did not finish: {}", attempt.status.words())
}

pub fn rank(report: &mut Report) {
    let mut attempts = report.attempts.clone();
    if report.passed_on_base() {
        // A pass then shows nothing that could make up for running out of time.
        attempts
            .iter_mut()
            .filter(|attempt| attempt.status == Status::TimedOut)
            .for_each(|attempt| attempt.check = None);
    }
    let mut order = (0..attempts.len()).collect::<Vec<_>>();
    order.sort_by_key(|&index| CRITERIA.each_ref().map(|criterion| (criterion.cost)(&attempts[index])));
    let best = &attempts[order[0]];
    let mut has_decided = CRITERIA.each_ref().map(|_| false);

    for (place, &index) in order.iter().enumerate() {
        let this = &attempts[index];
        let deciding = CRITERIA.iter().position(|criterion| (criterion.cost)(best) != (criterion.cost)(this));
        let twin = order[..place]
            .iter()
            .map(|&index| &attempts[index])
            .find(|other| this.tree.is_some() && other.tree == this.tree);
        let attempt = &mut report.attempts[index];
        (attempt.rank, attempt.same_as) = (Some(place + 1), twin.map(|twin| twin.id.clone()));
        attempt.reason = match (twin, deciding) {
            (Some(twin), _) => Some(format!("is the same change as {}", twin.id)),
            (None, Some(deciding)) => {
                has_decided[deciding] = true;
                Some((CRITERIA[deciding].fault)(this))
            }
            (None, None) => (place > 0 && best.commit.is_some()).then(|| format!("ties with {}", best.id)),
        };
    }

    report.best = best.commit.map(|_| best.id.clone());
    if best.commit.is_some() && attempts.len() > 1 {
        has_decided[1] |= best.passed();
        // Passing says more than having changed something.
        has_decided[0] &= !best.passed();
        let merits =
            CRITERIA.iter().zip(has_decided).filter(|(_, has)| *has).map(|(criterion, _)| criterion.merit);
        report.attempts[order[0]].reason = Some(match merits.collect::<Vec<_>>().split_last() {
            None => "is the first of equals".into(),
            Some((only, [])) => (*only).into(),
            Some((last, others)) => format!("{} and {last}", others.join(", ")),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::repo::{Flag, FlagKind, parse_id};
    use crate::run::record::{Id, Verdict};

    /// From words such as "pass tests flag", and a size.
    fn attempt(number: usize, traits: &str, size: u64) -> Attempt {
        let has = |word| traits.split(' ').any(|each| each == word);
        let id = (!has("empty")).then(|| Id(parse_id(&format!("{number:040}")).unwrap()));
        let status = if has("late") {
            Status::TimedOut
        } else if has("crash") {
            Status::Failed
        } else {
            Status::Done
        };
        let (error, output, log, traffic) = Default::default();
        let check =
            Some(Verdict { passed: has("pass"), status, exit_code: None, error, output, log, traffic });
        let mut attempt =
            Attempt { id: number.to_string(), status, commit: id, tree: id, check, ..Attempt::default() };
        (attempt.changed, attempt.inspection.size) = (id.is_some(), size);
        attempt.inspection.changed_tests.extend(has("tests").then(|| "test.sh".into()));
        attempt.inspection.flags.extend(has("flag").then(|| Flag {
            kind: FlagKind::Ci,
            path: "ci".into(),
            detail: "".into(),
        }));
        attempt
    }

    fn ranked(attempts: Vec<Attempt>) -> Report {
        let mut report = Report { run: "r".into(), base: None, best: None, check: None, attempts };
        rank(&mut report);
        report
    }

    #[test]
    fn the_order_is_the_same_however_the_attempts_are_numbered() {
        let best_first = [
            ("pass", 8),
            ("pass", 9),
            ("pass crash", 7),
            ("pass flag", 6),
            ("pass tests", 5),
            ("pass late", 4),
            ("", 3),
            ("crash", 2),
            ("late", 1),
            ("pass empty", 0),
        ];
        let mut attempts = best_first
            .iter()
            .enumerate()
            .map(|(number, (traits, size))| attempt(number + 1, traits, *size))
            .collect::<Vec<_>>();
        let mut rng = fastrand::Rng::with_seed(10);
        for _ in 0..200 {
            rng.shuffle(&mut attempts);
            let report = ranked(attempts.clone());
            assert_eq!(report.best.as_deref(), Some("1"));
            assert!(report.attempts.iter().all(|attempt| attempt.rank.unwrap().to_string() == attempt.id));
        }
    }

    #[test]
    fn each_attempt_is_told_what_decided_against_it() {
        let twin = Attempt { id: "4".into(), ..attempt(3, "pass", 5) };
        let report =
            ranked(vec![attempt(1, "", 1), attempt(2, "pass tests", 1), attempt(3, "pass", 5), twin]);
        let reasons =
            report.attempts.iter().map(|attempt| attempt.reason.as_deref().unwrap()).collect::<Vec<_>>();
        let winner = "passed the check and left the existing tests alone";
        assert_eq!(
            reasons,
            ["failed the check", "changed existing tests: test.sh", winner, "is the same change as 3"]
        );
    }

    #[test]
    fn empty_attempts_give_no_best() {
        assert_eq!(ranked(vec![attempt(1, "empty pass", 0), attempt(2, "empty", 0)]).best, None);
    }
}
