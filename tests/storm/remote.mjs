// Parts of the harness that run in a process of their own, so that the bad load's lag is not in their figures.
import { fork } from 'node:child_process'
import path from 'node:path'

/** Starts `file` until `t` ends. Gives `call(method, argument)`. Any other message goes to `onMessage(message, socket)`. */
export function remote(t, file, onMessage) {
  const child = fork(path.join(import.meta.dirname, file), { serialization: 'advanced', execArgv: [] })
  // Node adds listeners at both ends for each server whose sockets are passed.
  child.setMaxListeners(0)
  const waiting = new Map()
  let calls = 0
  t.after(() => child.kill('SIGKILL'))
  child.on('message', (message, socket) => (message.id ? waiting.get(message.id).resolve(message.result) : onMessage(message, socket)))
  const fail = () => waiting.forEach(({ reject }) => reject(new Error(`${file} exited`)))
  child.on('exit', fail).on('error', fail)
  return (method, argument) =>
    new Promise((resolve, reject) => {
      waiting.set(++calls, { resolve, reject })
      child.send({ id: calls, method, argument })
    })
}

/** In that process, answers the calls with `methods`, and exits with the parent. */
export function expose(methods) {
  process.setMaxListeners(0)
  process.on('message', async ({ id, method, argument }) => process.send({ id, result: await methods[method](argument) }))
  process.on('disconnect', () => process.exit())
}
