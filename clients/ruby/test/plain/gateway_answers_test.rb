# frozen_string_literal: true

require "test_helper"
require "socket"
require "time"
require "sidefetch"

# The HTTP transport against a stand-in, for answers that a real gateway cannot be made to give.
class GatewayAnswersTest < Minitest::Test
  URL = "https://api.example.com/"
  READY = '[{"state":"ready","status":200,"fetched_at":1,"fresh_until":2,"body":"whole"}]'
  PENDING = '[{"state":"pending"}]'

  def test_a_clock_that_is_off_is_named_and_allowed_for
    { 5 => "behind", -5 => "ahead of" }.each do |seconds, words|
      gateway(->(socket) { answer(socket, 202, PENDING, date: Time.now + seconds) }) do
        began = Sidefetch::Clock.unix_ms
        3.times { Sidefetch.get(URL) }

        assert_includes (began - (Sidefetch::Clock.unix_ms - began) - 1000)..Sidefetch::Clock.unix_ms,
                        @asked.last.first["asked_at"] - (seconds * 1000)
        assert_equal 1, @log.string.scan(/clock is about \d+ s #{words} the daemon's/).size
      end
    end
  end

  def test_clocks_that_agree_are_left_alone
    gateway(->(socket) { answer(socket, 202, PENDING) }) do
      3.times { Sidefetch.get(URL, asked_at: 7) }

      assert_equal [[7, 7, 7], ""], [@asked.map { |(message)| message["asked_at"] }, @log.string]
    end
  end

  def test_a_body_that_takes_longer_than_the_read_timeout_is_no_outage
    trickle = lambda do |socket|
      socket.write("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
      sleep 0.8
      socket.write("#{READY.bytesize.to_s(16)}\r\n#{READY}\r\n0\r\n\r\n")
    end

    gateway(trickle, read_timeout: 0.5) { assert_equal ["whole", ""], [Sidefetch.get(URL).text, @log.string] }
  end

  def test_an_answer_that_is_cut_off_is_an_outage_and_no_exception
    gateway(->(socket) { socket.write("HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n[{") }) do
      assert_predicate Sidefetch.get(URL), :pending?
      assert_match(/unavailable/, @log.string)
    end
  end

  def test_a_request_that_is_pending_in_a_200_is_asked_for_again_soon
    gateway(->(socket) { answer(socket, 200, PENDING) }) do
      wait = Sidefetch::Wait.new
      wait.during { Sidefetch.get(URL) }

      assert_predicate wait, :degraded?
      assert wait.lookup(Sidefetch::Request.new(URL)).may_publish
    end
  end

  def test_a_poll_after_a_hint_publishes_once_for_each_new_tombstone
    forgotten_at = nil
    gateway(->(socket) { answer(socket, 202, JSON.generate([{ state: "pending", forgotten_at: }.compact])) }) do
      wait = Sidefetch::Wait.new(republish: :never)
      # From a clock that is behind, and then from one that is ahead.
      calls = [nil, nil, 5, 5, 2**50, 2**50].map do |time|
        forgotten_at = time
        @publishes.clear
        wait.during { Sidefetch.get(URL) }
        @publishes.dup
      end

      assert_equal [[true], [false], [false, true], [false], [false, true], [false]], calls
    end
  end

  def test_a_held_call_may_publish_and_asks_again_if_it_ends_at_a_tombstone
    replies = [[202, PENDING], [202, '[{"state":"pending","forgotten_at":5}]'], [200, READY]]
    gateway(->(socket) { answer(socket, *replies.shift) }, token_secret: "x" * 32) do
      ticket = Sidefetch.get(URL).as_json["ticket"]

      assert_equal "whole", Sidefetch.get(URL, ticket:, wait: 20).text
      assert_equal [true, true, true], @publishes
    end
  end

  private

  def answer(socket, status, body, date: Time.now)
    socket.write("HTTP/1.1 #{status} OK\r\ndate: #{date.httpdate}\r\nconnection: close\r\n\r\n#{body}")
  end

  def gateway(respond, read_timeout: 20, **settings, &block)
    server = TCPServer.new("127.0.0.1", 0)
    @asked = []
    @publishes = []
    thread = Thread.new { loop { serve(server.accept, respond) } }
    with_config(transport: :http, url: "http://127.0.0.1:#{server.addr[1]}", secret: "secret", read_timeout:,
                logger: Logger.new(@log = StringIO.new, level: :warn), **settings, &block)
  ensure
    thread.kill.join
    server.close
  end

  def serve(socket, respond)
    head = socket.gets("\r\n\r\n")
    @publishes << head.include?("publish=true")
    @asked << JSON.parse(socket.read(head[/content-length: (\d+)/i, 1].to_i))
    respond.call(socket)
  ensure
    socket.close
  end
end
