// What processes cost, from Linux's /proc.
import fs from 'node:fs'

const TICKS_A_SECOND = 100

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0)

function cpuSeconds({ pid }) {
  const fields = fs.readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ')
  return (Number(fields[11]) + Number(fields[12])) / TICKS_A_SECOND
}

/** Returns a function that gives the microseconds of user and system time that `processes` have used since now. */
export function cpuMeter(processes) {
  const read = () => sum(processes.map(cpuSeconds))
  const before = read()
  return () => (read() - before) * 1e6
}

export function residentKiB({ pid }) {
  return Number(fs.readFileSync(`/proc/${pid}/status`, 'utf8').match(/VmRSS:\s+(\d+)/)[1])
}

export const peakMiB = (processes) => sum(processes.map((child) => child.peakMiB()))
