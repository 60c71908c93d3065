// A process that answers healthy calls. On a host that also has bad callers, it passes each of their sockets to its parent.
import { gzipSync } from 'node:zlib'
import { bodyOf, kindOf } from './answers.mjs'
import { Calls } from './calls.mjs'
import { nameserver } from './nameserver.mjs'
import { expose } from './remote.mjs'
import { head, listen } from './wire.mjs'

const THINKING_MS = 20
const calls = new Calls()
const names = await nameserver()

function serve(call, socket) {
  const kind = kindOf(call.path)
  if (!kind) return process.send({ call, address: socket.localAddress }, socket)
  const began = performance.now()
  calls.note(call)
  setTimeout(() => {
    const body = kind === 'gzip' ? gzipSync(bodyOf(call.path)) : Buffer.from(bodyOf(call.path), 'latin1')
    const encoding = kind === 'gzip' && { 'content-encoding': 'gzip' }
    socket.cork()
    socket.write(head(200, { 'content-length': body.length, ...encoding, 'x-own-ms': performance.now() - began }))
    socket.write(body)
    socket.uncork()
  }, THINKING_MS)
}

expose({
  listen: async (address) => (await listen(address, serve)).origin,
  nameserver: () => names.address,
  calm: names.calm,
  calls: () => ({ total: calls.total, repeated: calls.repeated }),
})
