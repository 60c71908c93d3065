/** Why `poll` is being called. */
export type Reason = 'hint' | 'reconnect' | 'subscribed' | 'fallback';

export interface WatchOptions {
  /** The channel that the app named in its requests. */
  channel: string;
  /**
   * Asks the app for what has arrived. Gives true while something is still pending; false ends the watch.
   * If it throws, it is called again later.
   */
  poll: (reason: Reason) => boolean | PromiseLike<boolean>;
  /** The Pusher app key. Default: `sidefetch`. */
  key?: string | undefined;
  /** The gateway's http(s) base URL. Default: the origin that the script was loaded from. */
  url?: string | undefined;
  /** `ws(s)://host[:port]` of another Pusher server, in place of `url`. */
  socketUrl?: string | undefined;
  /** Milliseconds to wait for a hint before polling anyway. Default: 10000. */
  fallback?: number | undefined;
}

export interface Watch {
  /** Ends the watch. `poll` is not called again. */
  stop(): void;
}
