// Why an attempt failed, in words, and which of its ranks was the cause.

import { bytes, duration, plain } from "../format.js";

/** The signals by their numbers on Linux. A shell, and Rota, report one as the exit code 128 plus its number. */
const SIGNALS = {
  1: "SIGHUP", 2: "SIGINT", 3: "SIGQUIT", 4: "SIGILL (an illegal instruction)", 5: "SIGTRAP", 6: "SIGABRT (it aborted)",
  7: "SIGBUS (a bad memory access)", 8: "SIGFPE (an arithmetic error)", 9: "SIGKILL", 10: "SIGUSR1",
  11: "SIGSEGV (a segmentation fault)", 12: "SIGUSR2", 13: "SIGPIPE", 14: "SIGALRM", 15: "SIGTERM", 24: "SIGXCPU", 25: "SIGXFSZ",
};
const SIGNAL_CODES = 128;
const RANK_PREFIX = /^rank (\d+) on \S+: /;

/** The rank whose end stopped the others, or undefined. The scheduler names it at the start of the message. */
export function failedRank({ ranks, message, reason, exit_code: code }) {
  const named = ranks[message.match(RANK_PREFIX)?.[1]];
  return named ?? (reason && code !== 0 ? ranks.find((rank) => rank.reason === reason && rank.exit_code === code) : undefined);
}

function whatHappened({ reason, exit_code: code }, { time_limit: limit, memory }) {
  const signal = SIGNALS[code - SIGNAL_CODES];
  return {
    timeout: `reached its time limit${limit ? ` of ${duration(limit)}` : ""}`,
    oom: `ran out of memory${memory ? `, having asked for ${bytes(memory)}` : ""}`,
    signal: `was killed by ${signal ?? "a signal"}`,
    exit: `exited with code ${code}${signal ? `, as a shell does when its command is killed by ${signal}` : ""}`,
    start_error: "could not be started",
    node_lost: "was lost with its node",
    preempted: "was preempted",
    cancelled: "was stopped",
    idle: "left its GPUs idle for too long",
  }[reason] ?? "failed";
}

/** `{cause, detail}` for an ended attempt: one sentence, and what the node or the scheduler said. */
export function explain(attempt, job) {
  const rank = failedRank(attempt);
  const task = job.command === null && attempt.tasks.findLast((each) => each.rank === rank?.rank && each.exit_code !== 0);
  const who = attempt.ranks.length > 1 && rank ? `Rank ${rank.rank} on ${rank.node}` : "It";
  const detail = plain(attempt.message.replace(RANK_PREFIX, ""));
  if (attempt.reason === "exit" && attempt.exit_code === 0) return { cause: detail };
  return {
    cause: `${who} ${whatHappened(attempt, job.resources)}${task ? `, in the task ${plain(task.name)}` : ""}.`,
    detail: detail === attempt.reason ? "" : detail,
  };
}
