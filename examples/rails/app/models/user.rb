# frozen_string_literal: true

User = Struct.new(:id, :api_token) do
  def self.all = [new("alice", "token-alice"), new("bob", "token-bob")]

  def self.find(id) = all.find { |user| user.id == id }

  # Headers are part of an answer's key, so one user's answer is never given to another.
  def api_headers = { authorization: "Bearer #{api_token}" }
end
