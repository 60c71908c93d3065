// The workers that are compared. Each is `{ queue, start(stage) }`.
import { execFileSync } from 'node:child_process'
import path from 'node:path'
import { scratchDir } from '../../tests/support/processes.mjs'
import { rabbitQueue, redisQueue, sidekiqQueue } from '../support/queues.mjs'

const source = (file) => path.join(import.meta.dirname, '../peers', file)
const peer = (command, queue = rabbitQueue) => ({ queue, start: (stage) => stage.addPeer(command) })

function buildGo() {
  const binary = path.join(scratchDir('go'), 'go-peer')
  // Debian's libraries, so that the build downloads nothing.
  const env = { ...process.env, GO111MODULE: 'off', GOPATH: '/usr/share/gocode', CGO_ENABLED: '0' }
  execFileSync('go', ['build', '-o', binary, source('go.go')], { env })
  return binary
}

const start = (stage) => stage.addSidefetch('worker')

/** Sidefetch's worker on each back end. The peers are compared with the first that is run. */
export const BACKENDS = { rabbit: { queue: rabbitQueue, start }, redis: { queue: redisQueue, start, isItsOwnStore: true } }

/** Functions, so that only the peers that were asked for need to be installed. */
export const PEERS = {
  go: () => peer([buildGo()]),
  node: () => peer([process.execPath, source('node.mjs')]),
  eventmachine: () => peer(['ruby', source('eventmachine.rb')]),
  sidekiq: () => peer(['sidekiq', '-e', 'production', '-c', '50', '-r', source('sidekiq.rb')], sidekiqQueue),
}
