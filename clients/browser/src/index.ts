import { openHub, type Hub } from './hub.js'
import { startPoller } from './poller.js'
import type { Watch, WatchOptions } from './types.js'

export type { Reason, Watch, WatchOptions } from './types.js'

const DEFAULT_FALLBACK_MS = 10_000
/** `setTimeout` fires at once when given more. */
const LONGEST_TIMER_MS = 2 ** 31 - 1

// `currentScript` is set only while a classic script first runs. A module gets the page's origin.
const scriptUrl = (globalThis.document?.currentScript as HTMLScriptElement | null | undefined)?.src
const defaultUrl = scriptUrl ? new URL(scriptUrl).origin : globalThis.location?.origin

const hubs = new Map<string, Hub>()

function hubFor({ key, url, socketUrl }: WatchOptions): Hub {
  const base = (socketUrl || url || defaultUrl)?.replace(/\/+$/, '')
  if (!base) throw new TypeError('sidefetch: watch needs a url or a socketUrl')
  const app = encodeURIComponent(key || 'sidefetch')
  const id = `${base}/app/${app}?protocol=7`
  const longPollUrl = socketUrl ? undefined : `${base}/poll/${app}/`
  const hub = hubs.get(id) ?? openHub(id.replace(/^http/, 'ws'), longPollUrl, () => hubs.delete(id))
  hubs.set(id, hub)
  return hub
}

/** Calls `poll` whenever something may have arrived for `channel`, until nothing is pending. */
export function watch(options: WatchOptions): Watch {
  const { channel, poll, fallback } = options
  if (!channel || typeof poll !== 'function') throw new TypeError('sidefetch: watch needs a channel and a poll function')
  const listen = hubFor(options)
  const delay = fallback && fallback > 0 ? Math.min(fallback, LONGEST_TIMER_MS) : DEFAULT_FALLBACK_MS
  const poller = startPoller(poll, delay, stop)
  const leave = listen(channel, poller.request)

  function stop(): void {
    poller.stop()
    leave()
  }

  return { stop }
}
