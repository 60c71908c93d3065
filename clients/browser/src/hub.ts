import { startLongPoll } from './long-poll.js'
import { openSocket } from './socket.js'
import { backoff, restartBackoff, type Timer } from './timing.js'
import type { Reason } from './types.js'

/** Lets the next page of a single-page app reuse the socket. */
const LINGER_MS = 1000

type Listener = (reason: Reason) => void;

interface Channel {
  listeners: Set<Listener>;
  /** The last reason given, which a listener that joins later is owed too. */
  lastReason?: Reason;
  /** The server was out of reach, so a hint may have gone unheard, or it may have restarted. */
  interrupted: boolean;
  stopLongPoll?: (() => void) | undefined;
}

/** Adds a listener to a channel, and returns the function that removes it. */
export type Hub = (name: string, listener: Listener) => () => void;

function tell(channel: Channel, reason: Reason): void {
  channel.lastReason = reason
  if (reason === 'reconnect') channel.interrupted = false
  for (const listener of channel.listeners) listener(reason)
}

/** Shares one socket among all channels of a server. Only a Sidefetch gateway has a `longPollUrl`. */
export function openHub(socketUrl: string, longPollUrl: string | undefined, onClosed: () => void): Hub {
  const channels = new Map<string, Channel>()
  let socketUnavailable = false
  let socketInterrupted = false
  let socketWorks = false
  let linger: Timer

  // Another server's `pusher:cache_miss` proves nothing: Reverb forgets events that had no subscriber.
  const replays = (name: string): boolean => !!longPollUrl && name.startsWith('cache-')

  function longPoll(channel: Channel, name: string): void {
    if (!longPollUrl || channel.stopLongPoll) return
    // Where sockets work, they are the first to find that a server is back.
    const delay = socketWorks ? backoff : restartBackoff
    channel.stopLongPoll = startLongPoll(longPollUrl + encodeURIComponent(name), delay, (reason) => tell(channel, reason))
    if (!replays(name) && !channel.lastReason) tell(channel, 'subscribed')
  }

  const socket = openSocket(socketUrl, {
    opened() {
      socketUnavailable = socketInterrupted = false
      socketWorks = true
      for (const name of channels.keys()) socket.send('pusher:subscribe', { channel: name })
    },
    interrupted() {
      socketInterrupted = true
      for (const channel of channels.values()) channel.interrupted = true
    },
    unavailable() {
      socketUnavailable = true
      channels.forEach(longPoll)
    },
    received(event, name) {
      const channel = channels.get(name)
      if (!channel) return
      if (event === 'poll') {
        tell(channel, 'hint')
      } else if (event === 'pusher_internal:subscription_succeeded') {
        channel.stopLongPoll?.()
        channel.stopLongPoll = undefined
        if (channel.interrupted) tell(channel, 'reconnect')
        else if (!replays(name)) tell(channel, 'subscribed')
      }
    },
  })

  function join(name: string): Channel {
    const channel: Channel = { listeners: new Set(), interrupted: socketInterrupted }
    channels.set(name, channel)
    clearTimeout(linger)
    if (socketUnavailable) longPoll(channel, name)
    else socket.send('pusher:subscribe', { channel: name })
    return channel
  }

  function leave(channel: Channel, name: string): void {
    channels.delete(name)
    channel.stopLongPoll?.()
    socket.send('pusher:unsubscribe', { channel: name })
    if (channels.size) return
    linger = setTimeout(() => {
      socket.close()
      onClosed()
    }, LINGER_MS)
  }

  return (name, listener) => {
    const channel = channels.get(name) ?? join(name)
    channel.listeners.add(listener)
    if (channel.lastReason) listener(channel.lastReason)
    return () => {
      if (channel.listeners.delete(listener) && !channel.listeners.size) leave(channel, name)
    }
  }
}
