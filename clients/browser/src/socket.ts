import { backoff, restartBackoff, type Timer } from './timing.js'

/** Some proxies neither pass a handshake nor refuse it. */
const SLOW_HANDSHAKE_MS = 3000
const ANSWER_TIMEOUT_MS = 15_000
/** A socket that lasted this long was healthy, so its loss starts the backoff afresh. */
const STABLE_MS = 10_000

export interface SocketEvents {
  opened(): void;
  /** A connection has ended, or a try at one has failed or is being kept waiting. */
  interrupted(): void;
  /** The socket is refused, slow to open or keeps dropping. May be called repeatedly. */
  unavailable(): void;
  received(event: string, channel: string): void;
}

export interface Socket {
  /** Does nothing until the socket has opened. */
  send(event: string, data: object): void;
  close(): void;
}

interface Frame {
  event?: string;
  channel?: string;
  data?: string | { activity_timeout?: number };
}

/** Pusher's close codes for "do not try again unchanged". */
const isFinal = (code: number): boolean => (code >= 4000 && code < 4100) || code >= 4300

function parse(text: unknown): (Frame & { activity_timeout?: number }) | undefined {
  try {
    return typeof text === 'string' ? JSON.parse(text) : (text as Frame)
  } catch {
    return undefined
  }
}

/** Keeps a Pusher protocol 7 connection to `url` until it is closed. */
export function openSocket(url: string, events: SocketEvents): Socket {
  let socket: WebSocket | undefined
  let openedAt = 0
  let failures = 0
  let quietMs: number
  let timer: Timer

  function after(delay: number, action: () => void): void {
    clearTimeout(timer)
    timer = setTimeout(action, delay)
  }

  function send(event: string, data: object): void {
    if (openedAt) socket?.send(JSON.stringify({ event, data }))
  }

  function close(): void {
    clearTimeout(timer)
    openedAt = 0
    if (!socket) return
    socket.onmessage = socket.onclose = null
    socket.close()
    socket = undefined
  }

  function lose(code = 0): void {
    if (openedAt && Date.now() - openedAt > STABLE_MS) failures = 0
    // A working socket gets one quick redial first, so that a deploy does not set every page long-polling.
    const unavailable = !openedAt || failures > 0 || isFinal(code)
    // A server that accepts and then hangs up is running, and may be shedding load.
    const delay = (openedAt ? backoff : restartBackoff)(failures++)
    close()
    if (!isFinal(code)) after(delay, connect)
    events.interrupted()
    if (unavailable) events.unavailable()
  }

  function ping(): void {
    send('pusher:ping', {})
    after(ANSWER_TIMEOUT_MS, lose)
  }

  function receive(message: MessageEvent): void {
    const { event, channel, data } = parse(message.data) ?? {}
    if (event === 'pusher:connection_established') {
      quietMs = (parse(data)?.activity_timeout || 120) * 1000
      openedAt = Date.now()
      events.opened()
    } else if (event === 'pusher:ping') {
      send('pusher:pong', {})
    } else if (event === 'pusher:error') {
      console.warn('sidefetch: the push server reported an error', data)
    } else if (event && channel) {
      events.received(event, channel)
    }
    if (openedAt) after(quietMs, ping)
  }

  function connect(): void {
    try {
      socket = new WebSocket(url)
    } catch {
      // This runtime has no WebSocket, or forbids this one. Neither will change.
      after(0, events.unavailable)
      return
    }
    socket.onmessage = receive
    socket.onclose = (event) => lose(event.code)
    // A close always follows. The `ws` package throws where an error has no handler.
    socket.onerror = () => {}
    after(SLOW_HANDSHAKE_MS, () => {
      after(ANSWER_TIMEOUT_MS, lose)
      events.interrupted()
      events.unavailable()
    })
  }

  connect()
  return { send, close }
}
