export type Timer = ReturnType<typeof setTimeout> | undefined;

/** The wait before retry number `failures`, jittered so that a crowd of pages does not return at once. */
export const backoff = (failures: number): number => Math.min(500 * 2 ** failures, 30_000) * (0.5 + Math.random() / 2)
