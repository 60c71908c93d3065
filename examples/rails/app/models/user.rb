# frozen_string_literal: true

User = Struct.new(:id, :api_token, :about) do
  def self.all
    [new("alice", "token-alice", "Three orders."), new("bob", "token-bob", "Two other orders."),
     new("carol", "token-carol", "The shop cannot show all of her orders."),
     new("dave", "expired", "The shop refuses his token.")]
  end

  def self.find(id) = all.find { |user| user.id == id }

  def name = id.capitalize

  # Headers are part of an answer's key, so one user's answer is never given to another.
  def api_headers = { authorization: "Bearer #{api_token}" }
end
