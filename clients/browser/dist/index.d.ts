import type { Watch, WatchOptions } from './types.js';
export type { Reason, Watch, WatchOptions } from './types.js';
/** Calls `poll` whenever something may have arrived for `channel`, until nothing is pending. */
export declare function watch(options: WatchOptions): Watch;
