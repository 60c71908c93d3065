// A private Redis, and enough of its protocol to look inside.
import { once } from 'node:events'
import net from 'node:net'
import { freePort, listening } from './ports.mjs'
import { scratchDir, start } from './processes.mjs'

// A stored value starts with its version and the length of its first line, in hex.
const HEADER = 24

// `[reply, end]` for the reply at `at`, or undefined while it is incomplete.
function parse(buffer, at) {
  const lineEnd = buffer.indexOf('\r\n', at)
  if (lineEnd < 0) return undefined
  const [type, text] = [String.fromCharCode(buffer[at]), buffer.toString('utf8', at + 1, lineEnd)]
  const count = Number(text)
  let end = lineEnd + 2
  if (!'$*'.includes(type)) return [{ '+': text, ':': count }[type] ?? new Error(text), end]
  if (count < 0) return [null, end]
  if (type === '$') return end + count + 2 <= buffer.length ? [buffer.subarray(end, end + count), end + count + 2] : undefined
  const items = []
  while (items.length < count) {
    const next = parse(buffer, end)
    if (!next) return undefined
    items.push(next[0])
    end = next[1]
  }
  return [items, end]
}

function send(port, words, onReply) {
  const parts = words.map((word) => (Buffer.isBuffer(word) ? word : Buffer.from(String(word))))
  const socket = net.connect(port, '127.0.0.1')
  socket.write(Buffer.concat([`*${parts.length}\r\n`, ...parts.flatMap((part) => [`$${part.length}\r\n`, part, '\r\n'])].map((part) => Buffer.from(part))))
  let buffer = Buffer.alloc(0)
  return socket.on('data', (chunk) => {
    buffer = Buffer.concat([buffer, chunk])
    for (let next; (next = parse(buffer, 0)); buffer = buffer.subarray(next[1])) onReply(next[0])
  })
}

function client(port) {
  const command = (...words) =>
    new Promise((resolve, reject) => {
      const socket = send(port, words, (reply) => {
        socket.resetAndDestroy()
        return reply instanceof Error ? reject(reply) : resolve(reply)
      })
      socket.on('error', reject).on('close', () => reject(new Error('Redis hung up')))
    })
  async function getMany(keys) {
    const values = await command('MGET', ...keys)
    return new Map(keys.flatMap((key, index) => (values[index] ? [[key, values[index].subarray(HEADER)]] : [])))
  }
  return {
    command,
    getMany,
    get: async (key) => [...(await getMany([key])).values()].map((value) => ({ value }))[0] ?? null,
    set: (key, value) => command('SET', key, Buffer.concat([Buffer.from('1'.repeat(16) + (value.indexOf('\n') + 1).toString(16).padStart(8, '0')), value])),
    delete: (key) => command('DEL', key),
    keys: async (pattern = '*') => (await command('KEYS', pattern)).map(String),
    info: async (name) => Number(String(await command('INFO')).match(new RegExp(`^${name}:(\\d+)`, 'm'))[1]),
    /** Resolves once subscribed. It lasts until the server stops. */
    async subscribe(channel, listener) {
      const socket = send(port, ['SUBSCRIBE', channel], ([kind, , body]) => String(kind) === 'message' && listener(String(body)))
      await once(socket.on('error', () => {}), 'data')
    },
  }
}

/**
 * Starts Redis, or the program that REDIS_SERVER names, with extra `args`. Gives `{ url, port, stop(signal), start() }`,
 * `command(...words)`, `keys()`, `info(name)`, `subscribe(channel, listener)`, and `get`, `getMany`, `set` and `delete` for the store.
 */
export async function redis({ args = [] } = {}) {
  const [port, cwd] = [await freePort(), scratchDir('redis')]
  const server = {
    ...client(port),
    port,
    url: `redis://127.0.0.1:${port}`,
    async start() {
      server.process = start([process.env.REDIS_SERVER ?? 'redis-server', '--bind', '127.0.0.1', '--port', port, '--save', '', ...args], { cwd })
      const hasLoaded = () => server.command('PING').catch((error) => !error.message.startsWith('LOADING'))
      await server.process.until('Redis listens', async () => (await listening(port)) && hasLoaded())
    },
    stop: (signal) => server.process.kill(signal),
  }
  await server.start()
  return server
}
