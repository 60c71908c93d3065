export type Timer = ReturnType<typeof setTimeout> | undefined;

/** The wait before retry number `failures`, jittered so that a crowd of pages does not return at once. */
export const backoff = (failures: number): number => Math.min(500 * 2 ** failures, 30_000) * (0.5 + Math.random() / 2)

/** Tries that come a second apart at most, which is long enough for a server to restart. */
const QUICK_TRIES = 15

/** As `backoff`, for a server that may be restarting. */
export const restartBackoff = (failures: number): number => backoff(failures < QUICK_TRIES ? Math.min(failures, 1) : failures - QUICK_TRIES + 2)
