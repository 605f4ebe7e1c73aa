"""Checks the accepted facts against its own independent bookkeeping. It shares no code with the scheduler."""

from collections import Counter

from rota.schemas.journal import facts


class Violation(AssertionError):
    pass


def require(condition, message):
    if not condition:
        raise Violation(message)


class Checker:
    def __init__(self):
        self.inventories, self.specs, self.outcomes = {}, {}, {}
        self.seats = {}
        """The ranks that have an allocation, by job, attempt and rank."""
        self.under_way = {}
        self.released, self.outdated = set(), set()
        self.too_early = None
        """A job that was promoted before its needs were met. The next fact must say that the attempt does not count."""
        self.attempts, self.last_endings = Counter(), {}
        self.failures = Counter()
        self.commands = Counter()
        self.seen = Counter()

    def read(self, fact):
        self.seen[type(fact).__name__] += 1
        if self.too_early:
            is_void = isinstance(fact, facts.AttemptOutdated) and fact.job == self.too_early
            require(is_void, f"{self.too_early} went before its needs")
            self.too_early = None
        match fact:
            case facts.NodeJoined() | facts.NodeChanged():
                self.inventories[fact.node] = fact.inventory
            case facts.ExperimentSubmitted():
                self.specs[fact.experiment] = fact.spec.groups
            case facts.CommandDone():
                self.commands[fact.command] += 1
                require(self.commands[fact.command] == 1, f"{fact.command} was decided twice")
            case facts.AttemptPlaced():
                self.placed(fact)
            case facts.JobSignalled():
                self.seen[f"{fact.action} prefetched"] += 1
            case facts.RankEnded():
                del self.seats[fact.job, fact.attempt, fact.rank]
            case facts.AttemptEnded():
                self.seen[fact.reason] += 1
                job = self.under_way.pop(fact.job)
                failed = fact.reason in ("oom", "start_error") or (
                    fact.reason == "exit" and fact.exit_code != 0
                )
                self.failures[job] += failed and fact.job not in self.outdated
                self.outdated.discard(fact.job)
                self.last_endings[fact.job] = (job, fact.attempt, fact.reason)
            case facts.AttemptOutdated():
                self.outdated.add(fact.job)
            case facts.RankAmended():
                job, attempt, reason = self.last_endings[fact.job]
                is_last = fact.job not in self.under_way and (attempt, reason) == (fact.attempt, "node_lost")
                require(is_last and job not in self.outcomes, f"{fact.job} took a result that came too late")
            case facts.JobBlocked():
                self.released.difference_update(jobs_of(fact))
            case facts.JobEnded():
                for job in jobs_of(fact):
                    require(job not in self.outcomes, f"{job} ended twice")
                    require(job not in self.under_way.values(), f"{job} ended under its attempt")
                    self.outcomes[job] = fact.state
            case facts.JobRetried():
                for job in jobs_of(fact):
                    is_dependant = bool(self.specs[job[0]][job[1]].needs)
                    succeeded = self.outcomes.pop(job) == "succeeded"
                    require(is_dependant or not succeeded, f"{job} was retried after a success")
                    self.released.discard(job)
                    del self.failures[job]
            case facts.JobQueued():
                self.released.update(job for job in jobs_of(fact) if self.needs_are_met(*job[:2]))

    def placed(self, fact):
        job, spec = (fact.experiment, fact.group, fact.index), self.specs[fact.experiment][fact.group]
        require(fact.job not in self.under_way, f"{fact.job} has two attempts")
        require(job not in self.outcomes, f"{fact.job} was placed after it had ended")
        self.attempts[job] += 1
        require(fact.attempt == self.attempts[job], f"{fact.job} repeated or skipped an attempt number")
        if fact.behind is None:
            ends = self.ends_of([(fact.experiment, need) for need in spec.needs])
            require(
                None not in ends, f"{fact.job} was placed while something that it needs was being retried"
            )
        if (spec.needs or spec.after) and job not in self.released:
            require(fact.behind is not None, f"{fact.job} went before its needs")
            self.too_early = None if self.needs_are_met(*job[:2]) else fact.job
            self.seen["void successor" if self.too_early else "successor"] += 1
        require(self.failures[job] <= spec.retries, f"{fact.job} went past its retries")
        shape = spec.shape
        require(
            shape.ranks <= len(fact.ranks) <= (shape.max_ranks or shape.ranks),
            f"{fact.job} is a partial gang",
        )
        self.under_way[fact.job] = job
        self.seen["promoted"] += fact.behind is not None
        for rank, seat in enumerate(fact.ranks):
            require(
                shape.gpus <= len(set(seat.gpus)) <= (shape.max_gpus or shape.gpus), f"{fact.job} lacks GPUs"
            )
            self.seats[fact.job, fact.attempt, rank] = (seat, shape)
        for node in {seat.node for seat in fact.ranks}:
            self.check_capacity(node)

    def check_capacity(self, node):
        here = [(seat, shape) for seat, shape in self.seats.values() if seat.node == node]
        has = self.inventories[node]
        require(
            sum(shape.cpu_millis for _, shape in here) <= has.cpu_millis, f"{node}'s CPUs are overcommitted"
        )
        require(
            sum(shape.memory_bytes for _, shape in here) <= has.memory_bytes,
            f"{node}'s memory is overcommitted",
        )
        for gpu in has.gpus:
            shares = sum(shape.gpu_millis for seat, shape in here if gpu.index in seat.gpus)
            require(shares <= 1000, f"GPU {gpu.index} of {node} is overcommitted")

    def needs_are_met(self, experiment, group):
        spec = self.specs[experiment][group]
        ends = self.ends_of(self.dependencies(experiment, group))
        if None in ends:
            return False
        if spec.when == "failure":
            return self.has_failure_before(experiment, group)
        return spec.when == "always" or set(ends) <= {"succeeded"}

    def dependencies(self, experiment, group):
        spec = self.specs[experiment][group]
        others = [ref.split("/") for ref in spec.after]
        return [(experiment, need) for need in spec.needs] + [(int(number), name) for number, name in others]

    def ends_of(self, groups):
        return [
            self.outcomes.get((*key, n)) for key in groups for n in range(self.specs[key[0]][key[1]].size)
        ]

    def has_failure_before(self, *group):
        """Whether a dependency failed, directly or through groups that were skipped because of a failure."""
        for key in self.dependencies(*group):
            ends = self.ends_of([key])
            if "failed" in ends or (key[0] != group[0] and "skipped" in ends):
                return True
            if "skipped" in ends and self.has_failure_before(*key):
                return True
        return False

    def unfinished(self, feasible):
        return [
            (experiment, name, index)
            for experiment, groups in self.specs.items()
            for name, spec in groups.items()
            for index in range(spec.size)
            if feasible(spec) and (experiment, name, index) not in self.outcomes
        ]


def jobs_of(fact):
    return [(fact.experiment, fact.group, index) for span in fact.indices for index in range(*span)]
