// A private memcached, and enough of its text protocol to look inside.
import net from 'node:net'
import os from 'node:os'
import { freePort, listening } from './ports.mjs'
import { start } from './processes.mjs'

function exchange(port, command, isComplete) {
  return new Promise((resolve, reject) => {
    let reply = Buffer.alloc(0)
    const socket = net.connect(port, '127.0.0.1', () => socket.write(command))
    socket.on('error', reject).on('close', () => reject(new Error('memcached hung up')))
    socket.on('data', (chunk) => {
      reply = Buffer.concat([reply, chunk])
      if (!isComplete(reply)) return
      resolve(reply)
      socket.destroy()
    })
  })
}

// The item in a reply to `get`: null for a miss, undefined while the reply is incomplete.
function itemIn(reply) {
  const lineEnd = reply.indexOf('\r\n')
  if (lineEnd < 0) return undefined
  const [word, , flags, length] = reply.toString('latin1', 0, lineEnd).split(' ')
  if (word !== 'VALUE') return null
  const value = reply.subarray(lineEnd + 2, lineEnd + 2 + Number(length))
  return value.length === Number(length) ? { flags: Number(flags), value } : undefined
}

// The values in a reply to a `get` of many keys, by key; undefined while the reply is incomplete.
function valuesIn(reply) {
  const values = new Map()
  for (let at = 0, lineEnd; (lineEnd = reply.indexOf('\r\n', at)) >= 0; ) {
    const [word, key, , length] = reply.toString('latin1', at, lineEnd).split(' ')
    if (word !== 'VALUE') return values
    values.set(key, reply.subarray(lineEnd + 2, lineEnd + 2 + Number(length)))
    at = lineEnd + Number(length) + 4
  }
}

/**
 * A client for the memcached on `port`: `get(key)` gives `{ flags, value }` or null; `getMany(keys)` gives a Map of the
 * values found; `set(key, value, seconds)`; `delete(key)`.
 */
export function memcacheClient(port) {
  const line = async (command) => String(await exchange(port, command, (reply) => reply.includes('\r\n'))).trim()
  return {
    get: async (key) => itemIn(await exchange(port, `get ${key}\r\n`, (reply) => itemIn(reply) !== undefined)),
    getMany: async (keys) => valuesIn(await exchange(port, `get ${keys.join(' ')}\r\n`, valuesIn)),
    set(key, value, seconds = 0) {
      const parts = [`set ${key} 0 ${seconds} ${Buffer.byteLength(value)}\r\n`, value, '\r\n']
      return line(Buffer.concat(parts.map((part) => Buffer.from(part))))
    },
    delete: (key) => line(`delete ${key}\r\n`),
  }
}

/** Starts memcached with extra `args`: `{ address, port, stop(), start() }` and the methods of `memcacheClient`. */
export async function memcached({ args = [] } = {}) {
  const port = await freePort()
  const server = {
    ...memcacheClient(port),
    port,
    address: `127.0.0.1:${port}`,
    async start() {
      server.process = start(['memcached', '-l', '127.0.0.1', '-p', port, '-u', os.userInfo().username, '-m', 256, '-t', 1, ...args])
      await server.process.until('memcached listens', () => listening(port))
    },
    stop: () => server.process.kill(),
  }
  await server.start()
  return server
}
